import mongoengine
import pytest

from tests.apps.blog import Author, Comment, Link, Post, Visit, neighbours, tag_cloud, vote


@pytest.fixture
def ann(place):
    mongoengine.connect(place.database, host=place.uri, uuidRepresentation="standard")
    yield Author(email="ann@example.com", home=[0.0, 51.5]).save()
    mongoengine.disconnect()


def test_authors(ann):
    bob = Author(email="bob@example.com", home=[0.1, 51.5]).save()
    assert (ann.number, bob.number) == (1, 2)
    with pytest.raises(mongoengine.NotUniqueError):
        Author(email="ann@example.com").save()
    assert neighbours([0.09, 51.5], 10_000) == ["bob@example.com", "ann@example.com"]
    assert neighbours([0.09, 51.5], 1_000) == ["bob@example.com"]


def test_posts(ann):
    comments = [Comment(by="bob"), Comment(by="cy")]
    post = Post(title="Tea", author=ann, tags=["food"], comments=comments).save()
    Link(title="Cups", author=ann, tags=["food", "kit"], url="https://example.com").save()
    assert [vote("Tea", "cy"), vote("Tea", "nobody")] == [1, 0]
    assert [comment.votes for comment in post.reload().comments] == [0, 1]
    assert [(type(p), p.author.email) for p in Post.objects] == [
        (Link, ann.email),
        (Post, ann.email),
    ]
    assert tag_cloud() == {"food": 2, "kit": 1}
    assert Post.objects.where("this[~tags].length > 1").get().title == "Cups"
    assert (
        Post.objects(title__istartswith="t").fields(slice__comments=-1).get().comments[0].by == "cy"
    )
    assert sorted(Post.objects.distinct("comments.by")) == ["bob", "cy"]
    ann.delete()
    assert Post.objects.count() == 0


def test_only_the_last_visits_are_kept(ann):
    for page in "abc":
        Visit(page=page).save()
    assert list(Visit.objects.scalar("page")) == ["b", "c"]
