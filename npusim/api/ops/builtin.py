"""The built-in operators, as programs call them."""

from npusim.api.ops.operator import Operator
from npusim.ops.library import arithmetic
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
