"""When two titles are the same."""

import re
import unicodedata

from crewline.common.v1.errors_pb2 import REASON_DUPLICATE_TITLE
from crewline_common.errors import CrewlineError

# In other scripts a mark makes another letter or another word: и and й, か and が, कल and कुल.
_ACCENTS = re.compile("(?<=[a-zα-ω])[\u0300-\u036f]+")


def folded(title: str) -> str:
    """Without case, accents or extra spaces. Punctuation counts."""
    decomposed = unicodedata.normalize("NFKD", title).casefold()
    return " ".join(_ACCENTS.sub("", decomposed).split())


def duplicate(key: str, title: str, advice: str) -> CrewlineError:
    message = f"{key} already has the title “{title}”. {advice}"
    return CrewlineError(REASON_DUPLICATE_TITLE, message, key=key)
