"""Hypothesis strategy that overwrites random bytes of a file and may truncate it."""

from hypothesis import strategies as st


@st.composite
def corrupt_bytes(draw, data):
    data = bytearray(data)
    edge_offsets = st.integers(0, 200) | st.integers(-200, -1)  # Headers and indexes are there.
    for _ in range(draw(st.integers(1, 4))):
        start = draw(edge_offsets | st.integers(0, len(data))) % len(data)
        data[start : start + draw(st.integers(1, 4))] = draw(st.binary(min_size=1, max_size=4))
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])
