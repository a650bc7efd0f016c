"""Random text searches, over documents in several languages."""
# ruff: noqa: RUF001  (the letters of those languages are meant)

SCORE = {"$meta": "textScore"}
# Forms of a few words, stop words, and spellings that differ only in case or diacritics.
WORDS = {
    "english": "cat cats Cat cat's run running runs ran the a is being beings café cafe Cafés "
    "don't e-mail foo_bar 3.14 generously generous added addition bobcat food NEWS news",
    "french": "chat chats Chatte le la les été Été etes êtes élève élèves eleve naïve naïveté "
    "l'école écoles continuer continuellement ambiguë Noël cœur où aujourd'hui",
    "german": "Haus Häuser häuser hause der die und für Straße strasse STRASSE laufen läuft "
    "gelaufen Mädchen madchen über Übung übungen schön schöner",
    "spanish": "niño niños nino Niña el la de está esta canción canciones cancion corriendo correr "
    "corre ¿qué? pingüino rápidamente rápido biología",
    "portuguese": "solução soluções solucao tecnologia tecnologias o de não nao coração corações "
    "falar falando falou Água aguas",
    "russian": "кошка кошки Кошку и в что то ёлка елка ёлки бежать бегущий бежит мой Мой моей",
    "turkish": "kitap kitaplar Kitabı ve bir için ISPARTA ısparta İstanbul istanbul Işık ışıklar",
    "hungarian": "ház házak házból a az első előtt erdő erdőből erdők tűz tüzek Könyv könyvek",
    "none": "cat cats The the it's Éa ea Ωμέγα ΩΜΕΓΑ ωμεγα 東京 東京都 x^2 a`b",
}
BETWEEN = [*[" "] * 8, ", ", ". ", "-", "/", "\n", "’", "\u00a0", "_"]
FIELDS = ["title", "body", "tags", "notes.text"]


def _words(rng, language, most):
    return rng.choices(WORDS[language].split(), k=rng.randint(1, most))


def _sentence(rng, language, most=7):
    return "".join(word + rng.choice(BETWEEN) for word in _words(rng, language, most)).strip()


def _with_language(rng, language, override):
    """Mostly nothing, or else a field that names another language."""
    if rng.random() < 0.85:
        return language, {}
    other = rng.choice(list(WORDS))
    return other, {override: rng.choice([other, other.upper()])}


def _note(rng, language, override):
    language, named = _with_language(rng, language, override)
    return {"text": _sentence(rng, language), "by": _sentence(rng, language, 1), **named}


def document(rng, number, language, override="language"):
    language, named = _with_language(rng, language, override)
    notes = [_note(rng, language, override) for _ in range(rng.randrange(3))]
    tags = [*_words(rng, language, 3), *rng.choice([[], [], [5], [_words(rng, language, 2)]])]
    fields = {
        "title": rng.choice([_sentence(rng, language, 2), *_words(rng, language, 1), None]),
        "body": _sentence(rng, language),
        "tags": tags,
        "notes": notes[0] if len(notes) == 1 else notes,
        "a.b": _sentence(rng, language, 1),
    }
    kept = {name: value for name, value in fields.items() if rng.random() < 0.7}
    return {"_id": number, "n": number % 3, **named, **kept}


def search(rng, language, docs):
    def phrase():
        text = rng.choice(docs).get("body") or "cat"
        start = rng.randrange(len(text))
        part = text[start : start + rng.randint(2, 12)]
        return f'"{rng.choice([part, part, part.upper()])}"'

    parts = [
        rng.choice(["", "", "", "-"]) + rng.choice([*_words(rng, language, 1) * 4, phrase()])
        for _ in range(rng.randint(1, 4))
    ]
    spec = {"$search": rng.choice([" "] * 8 + ["-", "\t", '"']).join(parts)}
    for option in "$caseSensitive", "$diacriticSensitive":
        if rng.random() < 0.2:
            spec[option] = rng.random() < 0.8
    return spec | ({"$language": rng.choice(list(WORDS))} if rng.random() < 0.1 else {})


def index(rng, language, override):
    fields = ["$**"] if rng.random() < 0.25 else rng.sample(FIELDS, rng.randint(1, 4))
    weights = {name: rng.randint(2, 10) for name in rng.sample(FIELDS, rng.randrange(3))}
    options = {"weights": weights, "default_language": language, "language_override": override}
    return {"collection": "docs", "keys": dict.fromkeys(fields, "text"), "options": options}


def text_case(rng, language=None):
    language, override = language or rng.choice(list(WORDS)), rng.choice(["language", "idiom"])
    docs = [document(rng, number, language, override) for number in range(8)]
    query = {"$text": search(rng, language, docs)}
    query = rng.choice([query, query, query | {"n": {"$ne": 1}}, {"$or": [query, {"_id": 1}]}])
    return {
        "docs": docs,
        "indexes": [index(rng, language, override)],
        "pipeline": [{"$match": query}, {"$project": {"score": SCORE}}, {"$sort": {"_id": 1}}],
    }
