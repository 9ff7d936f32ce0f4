"""Token counts where no tokenizer is available."""


def estimate_tokens(text: str) -> int:
    """One token for every 3.5 bytes."""
    return -(-len(text.encode(errors="replace")) * 2 // 7)
