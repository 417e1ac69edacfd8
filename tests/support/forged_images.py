"""Takes an image apart and writes it again, with every unsigned hash and offset mended."""

import json

from sgxrewrite.image.blobs import hash_source
from sgxrewrite.image.contents import encode_json
from sgxrewrite.image.reader import open_image
from sgxrewrite.support import abi
from support import resealed

TABLES = ("segments", "enclu_sites", "sigstruct", "blob_table", "store", "description")


class Forgery:
    """`front` is all that comes before the `tables`: the loader, the blobs and the pages."""

    def __init__(self, path):
        with open_image(path) as image:
            self.trailer = image.trailer
            self.tables = {name: image.extent(getattr(image.trailer, name)) for name in TABLES}
            self.front = bytearray(image.read(0, abi.EXTENT.unpack(image.trailer.segments)[0]))
            self.notes = image.details_blob, image.blob_offsets.get(image.details_blob)

    def split_every_segment(self):
        """Part each after its first page, which leaves MRENCLAVE as it is."""
        table = b""
        for address, size, offset, rights, flags in abi.SEGMENT.iter_unpack(
            self.tables["segments"]
        ):
            first = size if flags & abi.SEGMENT_IN_STORE else abi.PAGE_SIZE
            table += abi.SEGMENT.pack(address, first, offset, rights, flags)
            if size > first:
                rest = (address + first, size - first, offset and offset + first)
                table += abi.SEGMENT.pack(*rest, rights, flags)
        assert table != self.tables["segments"]
        self.tables["segments"] = table

    def describe(self, change):
        description = json.loads(self.tables["description"])
        change(description)
        self.tables["description"] = encode_json(description)

    def edit_notes(self, change):
        """`change` must keep their length."""
        blob, offset = self.notes
        before = bytes(self.front[offset : offset + blob.size])
        notes = change(before)
        assert len(notes) == len(before) and notes != before
        forged, tail = hash_source(notes)
        self.front[offset : offset + blob.stored_size] = notes + tail
        self.describe(lambda description: description["details"].update(root=forged.root.hex()))

    def write(self, path):
        data, extents = bytes(self.front), {}
        for name, table in self.tables.items():
            extents[name] = abi.EXTENT.pack(len(data), len(table))
            data = abi.pad(data + table, 8)
        trailer = self.trailer._replace(file_size=len(data) + abi.TRAILER.size, **extents)
        path.write_bytes(resealed(data + abi.TRAILER.pack(*trailer)))
        return path
