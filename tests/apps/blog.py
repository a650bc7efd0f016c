"""A blog on MongoEngine."""

import mongoengine as me


class Author(me.Document):
    email = me.EmailField(unique=True)
    number = me.SequenceField()
    home = me.PointField()


class Comment(me.EmbeddedDocument):
    by = me.StringField()
    votes = me.IntField(default=0)


class Post(me.Document):
    title = me.StringField(required=True)
    author = me.ReferenceField(Author, dbref=True, reverse_delete_rule=me.CASCADE)
    tags = me.ListField(me.StringField())
    comments = me.EmbeddedDocumentListField(Comment)
    meta = {"allow_inheritance": True, "indexes": ["tags"], "ordering": ["title"]}  # noqa: RUF012


class Link(Post):
    url = me.URLField()


class Visit(me.Document):
    page = me.StringField()
    meta = {"max_documents": 2}  # noqa: RUF012


def vote(title, commenter):
    return Post.objects(title=title, comments__by=commenter).update_one(inc__comments__S__votes=1)


def tag_cloud():
    return Post.objects.item_frequencies("tags")  # by map-reduce


def neighbours(place, metres):
    return list(Author.objects(home__near=place, home__max_distance=metres).scalar("email"))
