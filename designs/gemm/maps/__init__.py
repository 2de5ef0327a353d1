"""Work in which channels never meet: element-wise steps, pools and depthwise convolutions."""
