"""An encrypted directory, and a shell in an image that has it."""

from support import build_image, run_image, scratch_folder

BUSYBOX = "/bin/busybox"
KEY = b"sixteen byte key"
PROVIDE_KEY = f"printf '{KEY.decode()}' > /dev/attestation/keys/mine"


def manifest_for(folder, key="signer", settings=""):
    return f'{settings}\n[files]\nencrypted = [{{ path = "{folder}/", key = "{key}" }}]\n'


class Vault:
    """Tests share one, so that they share its images, and each works in a folder of its own."""

    def __init__(self, top=None):
        self.top = self.folder = top or scratch_folder()

    def enter_new_folder(self):
        self.folder = self.top / str(len(list(self.top.iterdir())))
        self.folder.mkdir()
        return self.folder

    def image(self, program=BUSYBOX, key="signer", settings="", build=()):
        return build_image(program, *build, manifest=manifest_for(self.top, key, settings))

    def shell(self, script, key="signer", settings="", build=(), **options):
        image = self.image(key=key, settings=settings, build=build)
        return run_image(image, "sh", "-c", script, cwd=self.folder, **options)
