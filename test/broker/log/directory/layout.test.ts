import { constants } from 'node:os';
import { expect, test } from 'vitest';
import { isOutOfSpace } from '../../../../broker/log/directory/layout.ts';
import { failure } from '../../../../broker/system/libc.ts';

test('a volume at its quota counts as full, though Node has no name for that error', () => {
  const { EDQUOT, ENOSPC, EIO } = constants.errno;
  expect([EDQUOT, ENOSPC, EIO].map((errno) => isOutOfSpace(failure('write', errno)))).toEqual([true, true, false]);
});
