from op_family import Family


class TestPlatform(Family):
    valid = ('platform_index {platforms = "cuda,cpu", dtype = i32} => i32',)
    invalid = ('platform_index {platforms = "cpu", dtype = f32} !! needs the dtype i32 or i64, but has f32',)
