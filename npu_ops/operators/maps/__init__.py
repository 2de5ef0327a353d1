"""Steps in which channels never meet: element-wise steps, copies and windows."""
