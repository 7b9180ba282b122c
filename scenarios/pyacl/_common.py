"""What the pyACL examples share: constants, pictures, error checking and datasets."""

from pathlib import Path

import acl
import numpy as np

ACL_MEM_MALLOC_HUGE_FIRST = 0
ACL_MEMCPY_HOST_TO_DEVICE = 1
ACL_MEMCPY_DEVICE_TO_HOST = 2
ACL_MEMCPY_DEVICE_TO_DEVICE = 3

MODELS = Path(__file__).parent / "models"
LABELS = ["horizontal", "vertical", "falling", "rising"]


def draw(label):
    """An 8 x 8 picture of a line."""
    across = np.zeros((8, 8), np.float32)
    across[3] = 1
    falling = np.eye(8, dtype=np.float32)
    return np.ascontiguousarray([across, across.T, falling, falling[::-1]][LABELS.index(label)])


def check(result):
    """What a call gave before its code. Raises unless the code is 0."""
    value, code = result if isinstance(result, tuple) else (None, result)
    if code != 0:
        raise RuntimeError(f"error {code}: {acl.get_recent_err_msg()}")
    return value


def load_model(name):
    """Its id, and the bytes of each input and of each output."""
    model = check(acl.mdl.load_from_file(str(MODELS / name)))
    desc = acl.mdl.create_desc()
    check(acl.mdl.get_desc(desc, model))
    inputs = range(acl.mdl.get_num_inputs(desc))
    outputs = range(acl.mdl.get_num_outputs(desc))
    input_sizes = [acl.mdl.get_input_size_by_index(desc, index) for index in inputs]
    output_sizes = [acl.mdl.get_output_size_by_index(desc, index) for index in outputs]
    check(acl.mdl.destroy_desc(desc))
    return model, input_sizes, output_sizes


class Dataset:
    """Device buffers of the given sizes. `ptr` and `size` are those of the first."""

    def __init__(self, sizes):
        self.handle = acl.mdl.create_dataset()
        pointers = [check(acl.rt.malloc(size, ACL_MEM_MALLOC_HUGE_FIRST)) for size in sizes]
        for pointer, size in zip(pointers, sizes, strict=True):
            check(acl.mdl.add_dataset_buffer(self.handle, acl.create_data_buffer(pointer, size)))
        self.ptr, self.size = pointers[0], sizes[0]

    def destroy(self):
        for index in range(acl.mdl.get_dataset_num_buffers(self.handle)):
            buffer = acl.mdl.get_dataset_buffer(self.handle, index)
            check(acl.rt.free(acl.get_data_buffer_addr(buffer)))
            check(acl.destroy_data_buffer(buffer))
        check(acl.mdl.destroy_dataset(self.handle))
