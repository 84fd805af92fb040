"""The list of quick tests names only what exists, so a rename cannot drop a test from it."""

from harness import file_of, quick


def test_every_topic_and_test_that_is_listed_exists():
    for topic in quick.TOPICS:
        text = file_of(topic).read_text()
        assert [name for name in quick.NAMED.get(topic, ()) if f"def {name}(" not in text] == []
