"""Scripts for programs/power_cut_steps.c, and the workload that runs them.

A step may start with the number of the process that takes it. Semicolons part steps, as lines do.
"""

import re

from support import compile_program, run
from support.power_cut.promises import Promises, parse_tree
from support.power_cut.trials import Recording

SIM = {"SGXREWRITE_BACKEND": "sim"}
# 524288 is where a file's tree gains a level, and 67108864 is the next such place.
SCRIPTS = {
    "overwrites": """
        open 0 a; write 0 0 30000 1; fsync 0; syncdir .
        write 0 100 50 2; write 0 4000 9000 3; write 0 4096 4096 4; write 0 4096 4096 5; fdatasync 0
        write 0 4090 10 6; write 0 520000 9000 7; fsync 0; write 0 524000 600 8; write 0 0 1 9
        close 0; open 0 a; write 0 8192 8192 10; syncfs; write 0 8000 400 11""",
    "appends": """
        open 0 log append; syncdir .; append 0 10 1; append 0 5000 2; fsync 0; append 0 100 3
        append 0 3082 4; append 0 20000 5; fdatasync 0; append 0 1 6; fsync 0; close 0
        open 0 log append,dsync; append 0 700 7; append 0 9000 8; close 0
        open 0 log dsync; write 0 4000 200 9; write 0 0 4096 10""",
    "truncations": """
        open 0 a; write 0 0 20000 1; write 0 530000 5000 2; fsync 0; syncdir .
        truncate 0 9000; truncate 0 540000; fsync 0; write 0 526000 100 3; truncate 0 5000; fsync 0
        truncate 0 4096; write 0 4096 9000 4; fsync 0; close 0
        open 0 a truncate; write 0 0 6000 5; write 0 6000 6000 6; fsync 0
        truncate 0 0; fsync 0; write 0 10 10 7""",
    "holes": """
        open 0 a; write 0 0 40000 1; fsync 0; syncdir .
        punch 0 4096 8192; punch 0 15000 10000; write 0 8000 300 2; fsync 0
        write 0 67100000 20000 3; fsync 0; punch 0 67104000 9000; write 0 600000 10 4; fsync 0
        punch 0 0 700000; truncate 0 30000; write 0 100 100 5""",
    "mappings": """
        open 0 a; truncate 0 30000; syncdir .; map 0 600000; store 0 100 9000 1; msync 0
        store 0 4000 200 2; write 0 4100 5000 3; store 0 20000 10 4; fsync 0
        truncate 0 540000; store 0 520000 9000 5; fdatasync 0; store 0 0 5000 6
        rename a b; close 0; store 0 8000 500 7; msync 0; store 0 1 1 8; unmap 0""",
    "replacements": """
        open 0 new; write 0 0 9000 1; fsync 0; close 0; rename new a; syncdir .
        open 0 new; write 0 0 5000 2; fsync 0; rename new a; write 0 5000 100 3; close 0
        open 0 new; write 0 0 7000 4; rename new a; close 0; syncdir .
        open 0 b; write 0 0 100 5; fsync 0; exchange a b; write 0 50 100 6; syncdir .; exchange a b
        open 1 . nameless; write 1 0 6000 7; fsync 1; name 1 c; syncdir .; unlink a; rename c a""",
    "links": """
        mkdir d; open 0 a; write 0 0 5000 1; fsync 0; syncdir .; link a b; link a d/c
        write 0 10 10 2; unlink a; syncdir d; symlink d/c s; rename s d/t; syncdir .
        link b a; rename b d/b; unlink d/c; fsync 0; symlink nowhere s; exchange s a; unlink d/t""",
    "many_links": "open 0 a; write 0 0 5000 1; fsync 0; mkdir d; syncdir .;"
    + "".join(f"link a d/n{n};" + "syncdir d;" * (n % 4 == 3) for n in range(17))
    + "rename d/n16 b; rename d/n0 d/m; unlink d/n15; syncdir d; unlink a; link b d/n15",
    "directories": """
        mkdir d; mkdir d/e; open 0 d/e/a; write 0 0 5000 1; fsync 0; syncdir d/e; syncdir d
        syncdir .; rename d f; write 0 100 100 2; mkdir d; rename f/e d/g; fsync 0; syncdir .
        open 1 f/b; write 1 0 100 3; fsync 1; syncdir f; exchange d f; rename d/b f/g/b; rmdir d
        syncfs; mkdir h; rename f/g h; unlink h/a; unlink h/b; rmdir h; mkdir h; open 2 h/a""",
    "two_processes": """
        open 0 a; write 0 0 20000 1; fsync 0; syncdir .; 1 open 0 a
        1 write 0 100 5000 2; write 0 4000 5000 3; 1 fsync 0; write 0 0 100 4; 1 write 0 50 100 5
        fsync 0; 1 truncate 0 9000; write 0 530000 100 6; 1 rename a b; write 0 0 10 7; 1 exit
        write 0 8000 2000 8; fdatasync 0; write 0 0 9000 9""",
    "killed_writers": "open 0 a; write 0 0 20000 1; fsync 0; syncdir .; close 0;"
    + "".join(
        f"""1 open 0 a; 1 write 0 100 9000 {calls}; doom {calls}; 1 write 0 4000 20000 {calls + 20}
        1 fsync 0; 1 write 0 0 5000 {calls + 40}; doom 0; 1 kill
        open 0 a; read 0; write 0 3000 3000 {calls + 60}; write 0 0 9000 7; fsync 0; close 0;"""
        for calls in (2, 3, 4, 5, 6, 7, 9, 99)
    ),
    "killed_truncations": "open 0 a; syncdir .;"
    + "".join(
        f"""write 0 0 20000 {calls}; fsync 0; write 0 5000 100 9; 1 open 0 a
        doom {calls}; 1 truncate 0 {size}; doom 0; 1 kill; read 0; write 0 9000 3000 20;"""
        for size, calls in [(0, 1), (0, 2), (0, 3), (0, 4), (5000, 2), (5000, 3)]
    ),
    "killed_renames": "mkdir d;"
    + "".join(
        f"""open 0 a{calls}; write 0 0 100 1; fsync 0; syncdir .; doom {calls}
        1 rename a{calls} d/b{calls}; doom 0; 1 kill; find d/b{calls}; write 0 0 100 2; close 0
        syncdir d;"""
        for calls in range(1, 9)
    ),
    "killed_mkdirs": "".join(
        f"""doom {calls}; 1 mkdir d{calls}; doom 0; 1 kill; syncdir .
        open 0 d{calls}/a; write 0 0 100 1; close 0; syncdir d{calls};"""
        for calls in range(2, 11)
    ),
    "readers": """
        open 0 a reading; link a b; syncdir .; open 1 b; write 1 0 9000 1; fsync 0; write 1 0 10 2
        1 open 0 a reading; 1 fsync 0; write 1 5000 10 3; 1 exit
        open 2 c reading; rename c d; open 3 d; write 3 0 100 4; fdatasync 2; write 3 0 10 5""",
}


def steps_of(script):
    steps = filter(None, map(str.strip, re.split(r"[;\n]", script)))
    return [step if re.match(r"\d|doom", step) else f"0 {step}" for step in steps]


def random_script(tree, random, length):
    """Steps that are valid from `tree` on. They first change files that are there."""
    promises, steps = Promises(tree), []

    def take(step):
        steps.append(step)
        promises.hear(f"0 {step}")
        promises.hear("done")

    def extent():
        offset = random.choice((0, 0, 0, 515000)) + random.randrange(20000)
        size = random.choice((1, 300, 4096, 10000))
        return f"{offset - offset % random.choice((1, 4096))} {size}"

    def change_content(path):
        take(f"open 0 {path} {random.choice(['plain'] * 5 + ['truncate'])}")
        for _ in range(random.randrange(1, 6)):
            write = f"write 0 {extent()} {random.randrange(251)}"
            others = (f"punch 0 {extent()}", f"truncate 0 {extent().split()[0]}", "fsync 0")
            take(random.choice((write, write, write, *others)))
        take("close 0")

    for path, inode in promises.live().items():
        if inode in promises.versions and len(steps) < length:
            change_content(path)
    for _ in range(length):
        live = promises.live()
        directories = [path for path in live if live[path] in promises.names.directories]
        files = [path for path in live if live[path] in promises.versions]
        new = f"{random.choice(directories)}/n{len(steps)}".removeprefix("./")
        new += "x" * sum(path.startswith(new) for path in live)
        old, other = random.choice(list(live)), random.choice(list(live))
        choices = [f"mkdir {new}", f"symlink target {new}", f"syncdir {random.choice(directories)}"]
        if old != "." and not new.startswith(f"{old}/"):
            choices += [f"rename {old} {new}"] * 2
        nested = old.startswith(f"{other}/") or other.startswith(f"{old}/")
        if "." not in {old, other} and live[old] != live[other] and not nested:
            choices.append(f"exchange {old} {other}")
            choices += [f"rename {old} {other}"] * (old in files and other in files)
        if old not in directories:
            choices += [f"unlink {old}", f"link {old} {new}"]
        elif old != "." and not any(path.startswith(f"{old}/") for path in live):
            choices.append(f"rmdir {old}")
        if len(promises.names.pending) > 6:  # the check tries every subset of them
            for directory in directories:
                take(f"syncdir {directory}")
        elif random.random() < 0.4:
            change_content(random.choice([*files, new]))
        else:
            take(random.choice(choices))
    return ";".join(steps)


def steps_program():
    return compile_program("power_cut_steps.c", "-static")


class Steps:
    """A workload whose state is a tree, as `parse_tree` gives it."""

    def __init__(self, program, folder, script, plain=False):
        self.program, self.folder, self.script, self.plain = program, folder, script, plain

    def take(self, script, *tracer):
        steps = steps_of(script)
        run(*tracer, self.program, *steps, cwd=self.folder, env=SIM).succeeded()

    def show(self):
        return parse_tree(run(self.program, cwd=self.folder, env=SIM).succeeded().stdout.decode())

    def record(self, tree, random, again=False):
        recording = Recording(self.folder)
        self.take(random_script(tree, random, 4) if again else self.script, *recording.command)
        return recording.finish()

    def recover(self, tree, said):
        promises = Promises(tree, self.plain)
        for line in said:
            promises.hear(line)
        promises.check(found := self.show())
        return found
