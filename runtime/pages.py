"""The pages that device buffers lie in. The NPU translates each page that a transfer touches."""

PAGE_BYTES = 4096
HUGE_PAGE_BYTES = 2 * 2**20


def page_bytes_for(byte_count: int) -> int:
    """A device buffer of this size starts on a page of the size returned."""
    return HUGE_PAGE_BYTES if byte_count >= HUGE_PAGE_BYTES else PAGE_BYTES
