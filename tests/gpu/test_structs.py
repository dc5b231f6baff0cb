"""A struct from `storage` gives right results under each kind of control flow."""

import pytest


def plain(x, thread, limit):
    return x.flip(1) * 3 + limit


def in_if(x, thread, limit):
    return x.where(x < limit, -1).flip(1) + x[:, 77:78]


def in_if_else(x, thread, limit):
    return (x * 2).where(x < limit, -x)[:, thread ^ 1] + thread % 2


def by_warp_role(x, thread, limit):
    tile = (x + limit).where(thread < 32, (x * 3).where(thread < 64, -x))
    return tile.roll(-32, 1) + x[:, 40:41]


def nested(x, thread, limit):
    return x.flip(1) * 5 + x.roll(-1, 1) + 7 + limit


def in_while(x, thread, limit):
    start = x[:, :1] % 8
    for count in range(limit):
        x = (x.roll(-1, 1) + thread).where(count >= start, x)
    return x


@pytest.mark.parametrize("limit", [0, 5, 60])
@pytest.mark.parametrize("expected", [plain, in_if, in_if_else, by_warp_role, nested, in_while])
def test_a_struct_works_in_each_pattern(torch, release, expected, limit):
    torch.manual_seed(limit)
    x = torch.randint(100, (300, 128), device="cuda", dtype=torch.int32)
    y = torch.full_like(x, -999)
    release("structs").get("patterns", pattern=expected.__name__)(x, y, limit)
    assert torch.equal(y, expected(x, torch.arange(128, device="cuda"), limit).int())


def test_a_struct_may_fill_all_of_a_blocks_shared_memory(torch, release):
    x = torch.arange(227 * 256, device="cuda", dtype=torch.int32)
    y = torch.zeros_like(x)
    release("structs")["full"](x, y)
    assert torch.equal(y, x.flip(0))
