"""From the bytes of a user's file to its text, and how many of them there may be."""

MAX_BYTES = 256 * 2**20


def decode(content: bytes) -> str:
    """Return text that was saved as UTF-8, as UTF-16 with a byte order mark, or as Windows-1252."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        from ftfy import guess_bytes  # slow to import, and to run

        text = guess_bytes(content)[0]
    return text.replace("\ufeff", "")  # files that were joined each have one


def check_size(size: int) -> None:
    """Refuse a file that takes too many bytes, once it is unpacked."""
    if size > MAX_BYTES:
        raise ValueError(f"unpacked, it is past the limit of {MAX_BYTES >> 20} MiB; split it into several files")
