"""The real worker, with faults that a vector's first value sets off."""

import os
import random
import struct
import time

from shortlist_serving.backend import frames, worker
from shortlist_serving.backend.batches import ServedModel
from shortlist_serving.backend.measurements import ServedRanker

RAISE, BREAK, CRASH, SLEEP, GARBLE = 101, 102, 103, 104, 105
faults, seeds = set(), []


class FaultyRanker(ServedRanker):
    @classmethod
    def load(cls, folder, **settings):
        if folder.name == "2":
            os._exit(1)
        return super().load(folder, **settings)

    def _rank_in_parts(self, inputs, options):
        values = {int(row[0]) for row in inputs}
        faults.update(values & {BREAK})
        seeds.extend(int(row[1]) for row in inputs if row[0] == GARBLE)
        time.sleep(sum(float(row[1]) for row in inputs if row[0] == SLEEP))
        if CRASH in values:
            os._exit(1)
        if RAISE in values:
            raise RuntimeError("a message that quotes " + "confidential input".upper())
        if faults:
            raise RuntimeError("the device is lost")
        return super()._rank_in_parts(inputs, options)


class FaultyModel(ServedModel):
    ranker_class = FaultyRanker


def garbled(*arguments, whole=frames.answers_frame):
    """Cut short, lengthened, or with a number of its head overwritten."""
    content = bytearray(whole(*arguments)[8:])
    if seeds:
        generator = random.Random(seeds.pop())
        at, kind = 4 * generator.randrange(8), generator.randrange(4)
        if kind == 0:
            del content[generator.randrange(len(content)) :]
        elif kind == 1:
            content += generator.randbytes(generator.randrange(1, 40))
        else:
            content[at : at + 4] = struct.pack("<I", generator.choice([0, 1, 13, 4097, 2**31, 2**32 - 1]))
    return struct.pack("<Q", len(content)) + content


if __name__ == "__main__":
    frames.answers_frame = garbled
    worker.main(FaultyModel)
