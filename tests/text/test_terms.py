"""Words, stems and search strings, against what a server's `explain` makes of them."""

import random
import tomllib
from importlib import resources

import pytest

from aggpipe.text.languages import INSENSITIVE, Language, Sensitivity
from aggpipe.text.search import TextQuery, split_search
from tests.generating.text import WORDS

STOP_WORDS = tomllib.loads((resources.files("aggpipe.text") / "stop_words.toml").read_text("utf-8"))


@pytest.fixture(scope="module")
def parsed(mongo_client):
    collection = mongo_client.text_terms.c
    collection.create_index([("t", "text")])

    def ask(search, language, how=INSENSITIVE):
        flags = {"$caseSensitive": how.case, "$diacriticSensitive": how.diacritics}
        query = {"$text": {"$search": search, "$language": language, **flags}}
        find = {"find": collection.name, "filter": query}
        reply = collection.database.command("explain", find, verbosity="queryPlanner")
        plan = reply["queryPlanner"]["winningPlan"]
        while "parsedTextQuery" not in plan:
            plan = plan["inputStage"]
        return plan["parsedTextQuery"]

    yield ask
    mongo_client.drop_database("text_terms")


@pytest.mark.parametrize("language", STOP_WORDS)
def test_stop_words_and_stems(parsed, language):
    """The stop words of one language are ordinary words in the others."""
    assert parsed(STOP_WORDS[language], language)["terms"] == []
    text = " ".join([*STOP_WORDS.values(), *WORDS.values(), "aiguë exiguës evoluções"])
    if (
        language == "finnish"
    ):  # whose older rules take a few letters of other languages as their own
        text = " ".join(word for word in text.split() if word.isascii() and word.isalpha())
    assert set(Language(language).terms(text)) == set(parsed(text, language)["terms"])


@pytest.mark.parametrize("how", [INSENSITIVE, Sensitivity(case=True), Sensitivity(diacritics=True)])
def test_characters(parsed, how):
    points = [*range(0x23, 0x500), *random.Random(0).sample(range(0x500, 0xD800), 1500)]
    text = " ".join(f"{point}q{chr(point)}q" for point in points)
    assert set(Language("none").terms(text, how)) == set(parsed(text, "none", how)["terms"])


def test_search_strings(parsed):
    rng, english = random.Random(0), Language("english")
    for _ in range(100):
        search = "".join(rng.choices([*"  -\"\t\n.'", "cat", "dogs", "the"], k=rng.randint(1, 9)))
        (words, phrases), theirs = split_search(search), parsed(search, "en")
        assert theirs == {
            "terms": TextQuery(search, english, INSENSITIVE).terms,
            "negatedTerms": sorted(set(english.terms(" ".join(words[True])))),
            "phrases": [phrase for phrase, is_negated in phrases if not is_negated],
            "negatedPhrases": [phrase for phrase, is_negated in phrases if is_negated],
        }
