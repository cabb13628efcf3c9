import pytest

from drillyard.errors import suggest


@pytest.mark.parametrize(
    ("name", "known", "sentence"),
    [
        ("walkr", ["Walker", "Worm"], "Did you mean 'Walker'?"),
        ("WORM", ["Walker", "Worm"], "Did you mean 'Worm'?"),
        ("Ball", ["Crawler", "Worm"], "Choose from: Crawler, Worm."),
        ("Ball", [], ""),
    ],
)
def test_a_suggestion_is_the_nearest_name_or_else_all_of_them(name, known, sentence):
    assert suggest(name, known) == sentence
