"""Collections on a MongoDB server, which runs the part of a pipeline that suits it."""
