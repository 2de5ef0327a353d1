"""Every limit on what a call may ask for. Input past one is refused before any work is done."""

# Offsets into a host buffer travel in 32-bit fields of the instruction stream.
MAX_TENSOR_BYTES = 2**32 - 2**20
MAX_RANK = 32
# A window's span, a stride, a dilation or a padding, along one axis.
MAX_WINDOW = 2**20
# The holes of one image, and of a batch whose images each have their own.
MAX_BOXES = 2**20
MAX_BATCH_BOXES = 2**25
# The channels of a dropout whose fill differs among them. A core holds the fill.
MAX_FILL_CHANNELS = 512
MAX_INDEX_TUPLES = 2**26
# The products in one sum: K, or a convolution's taps times its channels. A sum is made in one run,
# which must end before the driver's time-out.
MAX_SUM_LENGTH = 2**22
# Of int8 products. One more could wrap int32, and change the result's sign.
MAX_INT8_SUM_LENGTH = 2**17 - 1
# Of a quantised product. A core holds the commands for them all.
MAX_QUANTISED_POST_OPS = 8
# The axis of a softmax or a norm, and an attention's keys and the features of its heads. Each is
# gone through in one run.
MAX_ROW_LENGTH = 2**22
MAX_KEYS = 2**17
MAX_HEAD_SIZE = 2**10
# Of a picture file, which may be a thousand times smaller than its pixels.
MAX_PICTURE_PIXELS = 2**28


def check_limit(operator: str, what: str, amount: int, limit: int) -> None:
    if amount > limit:
        figure = f"{amount:,}" if amount <= 10**30 else "over 1e30"
        raise ValueError(f"{operator}: {what} is {figure}, and the limit is {limit:,}")
