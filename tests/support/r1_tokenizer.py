"""R1's tokenizer where it is present, and otherwise a small one with its control tokens."""

from mlx_lm.utils import load_tokenizer
from tokenizers import Tokenizer, processors

from tests.support.models import BOS, CONTROL_TOKENS, PREFILLING_TEMPLATE, write_tokenizer
from tests.support.recorded import R1


def load_r1_tokenizer(directory):
    if R1.is_dir():
        return load_tokenizer(R1 / "qwen-1.5b")
    path = str(write_tokenizer(directory, PREFILLING_TEMPLATE, CONTROL_TOKENS) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    # Like R1's, it adds BOS, which the template also writes.
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", special_tokens=[(BOS, tokenizer.token_to_id(BOS))]
    )
    tokenizer.save(path)
    return load_tokenizer(directory)
