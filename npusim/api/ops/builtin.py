"""The built-in operators, as programs call them."""

from npusim.api.ops.operator import Operator
from npusim.ops.library import (
    arithmetic,
    comparison,
    conversion,
    fused_norms,
    fused_products,
    gating,
    normalization,
    reduction,
    unary,
)
from npusim.ops.library import attention as attending
from npusim.ops.library import convolution as convolutions
from npusim.ops.library import matmul as products

add = Operator(arithmetic.add)
adds = Operator(arithmetic.adds)
div = Operator(arithmetic.div)
mul = Operator(arithmetic.mul)
muls = Operator(arithmetic.muls)
sub = Operator(arithmetic.sub)

batch_matmul = Operator(products.batch_matmul)
matmul = Operator(products.matmul)
mm = Operator(products.mm)

abs = Operator(unary.absolute)
exp = Operator(unary.exp)
gelu = Operator(unary.gelu)
relu = Operator(unary.relu)
sigmoid = Operator(unary.sigmoid)
silu = Operator(unary.silu)
tanh = Operator(unary.tanh)

cast = Operator(conversion.cast)
pad = Operator(conversion.pad)
permute = Operator(conversion.permute)
reshape = Operator(conversion.reshape)

gt = Operator(comparison.gt)
lt = Operator(comparison.lt)
where = Operator(comparison.where)

mean = Operator(reduction.mean)
reduce_sum = Operator(reduction.reduce_sum)

layer_norm = Operator(normalization.layer_norm)
rms_norm = Operator(normalization.rms_norm)
softmax = Operator(normalization.softmax)

swi_glu = Operator(gating.swi_glu)

convolution = Operator(convolutions.convolution)

add_layer_norm = Operator(fused_norms.add_layer_norm)
attention = Operator(attending.attention)
layer_norm_act_add = Operator(fused_norms.layer_norm_act_add)
linear = Operator(fused_products.linear)
rms_norm_act_add = Operator(fused_norms.rms_norm_act_add)
rms_norm_swi_glu_matmul = Operator(fused_products.rms_norm_swi_glu_matmul)
