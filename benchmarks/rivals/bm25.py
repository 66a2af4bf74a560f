"""BM25 by bm25s, with English stems and without stop words."""

import bm25s
import Stemmer


class Bm25:
    def __init__(self, texts: list[str]) -> None:
        self._stemmer, self._index, self._count = Stemmer.Stemmer("english"), bm25s.BM25(), len(texts)
        self._index.index(self._tokens(texts), show_progress=False)

    def scores(self, queries: list[str]) -> list[bytes]:
        """Every text's, in float32."""
        found = (
            self._index.get_scores(words).tobytes() if words else bytes(4 * self._count)
            for words in self._tokens(queries)
        )
        return list(found)

    def best(self, query: str) -> list[int]:
        return self._index.retrieve(self._tokens([query]), k=10, show_progress=False)[0][0].tolist()

    def _tokens(self, texts: list[str]) -> list[list[str]]:
        return bm25s.tokenize(
            texts, stopwords="en", stemmer=self._stemmer, return_ids=False, show_progress=False
        )
