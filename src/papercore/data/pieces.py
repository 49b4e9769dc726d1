"""SentencePiece tokenizers, trained once and kept."""

import io
import re
from collections.abc import Sequence

from papercore.errors import UserError


def train_tokenizer(lines: Sequence[str], model_type: str, vocab_size: int, corpus: str) -> bytes:
    """A serialised model with exactly `vocab_size` pieces. One thread makes it repeatable."""
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type=model_type,
            vocab_size=vocab_size,
            num_threads=1,
            minloglevel=3,
        )
    except RuntimeError as error:
        if most := re.search(r"value <= (\d+)", str(error)):
            problem = f"{corpus} is too small for that many pieces; set it to at most {most[1]}"
        elif least := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            problem = f"{corpus} has more characters than that; set it to at least {least[1]}"
        else:
            raise
        raise UserError(f"`vocab_size` is {vocab_size}, but {problem}") from None
    return model.getvalue()


def encode(model: bytes, lines: Sequence[str]) -> list[list[int]]:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return list(processor.encode(list(lines), num_threads=1))


def spell(model: bytes, ids: Sequence[int]) -> list[str]:
    import sentencepiece

    return list(sentencepiece.SentencePieceProcessor(model_proto=model).id_to_piece(list(ids)))
