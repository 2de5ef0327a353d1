"""Work on whole rows: softmax, the norms and rotary positions."""
