"""The device interface, device buffers, the instruction stream and the XRT device."""
