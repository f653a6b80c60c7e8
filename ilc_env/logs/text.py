"""From the bytes of a user's file to its text."""


def decode(content: bytes) -> str:
    """Return text that was saved as UTF-8, as UTF-16 with a byte order mark, or as Windows-1252."""
    from ftfy import guess_bytes

    text, _ = guess_bytes(content)
    return text.removeprefix("\ufeff")
