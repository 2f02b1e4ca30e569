from gpuscaler.cli.anonymize import KEPT_WORDS
from scripts.kept_words import generate, words_in

SOURCE = """
class Pod:
    "Prose."
    node_name: str

def why(pod):
    if pod.reason == "Node lost" or pod.labels.get("acme.com/team"):
        return f"{pod.key} is blocked", "try again"
    raise InputError("unreadable")
"""


def test_the_list_is_current():
    assert KEPT_WORDS.read_text().split() == generate().split(), "run make generate"


def test_keys_and_compared_text_are_kept_and_messages_are_not():
    assert words_in(SOURCE) == {"node", "name", "nodeName", "Node", "lost", "acme", "com", "team"}
