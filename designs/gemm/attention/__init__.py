"""Attention, with the online softmax of FlashAttention."""
