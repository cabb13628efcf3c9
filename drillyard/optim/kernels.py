"""Torch's private kernels for lists of tensors, which are named nowhere else. pyproject.toml bounds its version.

Each does in one call what would take one for each tensor, and on a small network the calls are the whole cost.
"""

import torch

copy_all = torch._foreach_copy_
lerp_all = torch._foreach_lerp_
scale_all = torch._foreach_mul_
norm_of_each = torch._foreach_norm
fused_adam = torch._fused_adam_
