"""Records the ABI of a small library, changes it, and sees what scripts/abi.py says.

Its arguments are passed on to that script.
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/abi.py"
HEADER = """
#include <stddef.h>
typedef enum moe_colour { MOE_RED = 0, MOE_BLUE = 1 } moe_colour;
typedef void (*moe_hook)(void* user);
typedef struct moe_box { size_t struct_size; int wide; int tall; int deep; } moe_box;
typedef struct moe_pair { long first; long second; } moe_pair;
int moe_open(const moe_box* box);
void moe_close(void);
"""


class Check(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder in "engine/include/engine", "engine/api", "tests/abi":
            (self.root / folder).mkdir(parents=True)
        self.link("moe_open", "moe_close")
        self.assertEqual(self.abi("record", HEADER, "--anew"), "")

    def link(self, *functions):
        source = "".join(f"void {name}(void) {{}}" for name in functions)
        exports = SCRIPT.parents[1] / "engine/api/exports.map"
        command = ["cc", "-shared", "-xc", "-", f"-Wl,--version-script={exports}", "-o", "lib.so"]
        subprocess.run(command, input=source, text=True, cwd=self.root, check=True)

    def abi(self, action, header, *options):
        """What the script complains of."""
        (self.root / "engine/include/engine/c_api.h").write_text(header)
        command = [sys.executable, SCRIPT, action, "lib.so", "--root=.", *options, *sys.argv[1:]]
        result = subprocess.run(command, cwd=self.root, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode != 0, result.stderr != "", result.stderr)
        return result.stderr

    def test_catches_breaks_in_the_header(self):
        for old, new, complaint in [
            ("void moe_close(void);", "", "function moe_close is gone"),
            ("int moe_open", "long moe_open", "function moe_open was [int (moe_box const*)"),
            ("int wide; int tall", "int tall; int wide", "moe_box.wide was [8, 4 bytes, int] and"),
            ("int deep", "float deep", "field moe_box.deep was"),
            ("MOE_BLUE = 1", "MOE_BLUE = 2", "value MOE_BLUE was [1] and is [2]"),
            ("(void* user)", "(void* user, int more)", "type moe_hook was"),
            ("int deep;", "int deep; int more;", "moe_box.more is new, but lies within"),
            ("long second;", "long second; long third;", "struct moe_pair was [16] and is [24]"),
        ]:
            with self.subTest(complaint):
                self.assertIn(complaint, self.abi("check", HEADER.replace(old, new)))

    def test_catches_a_symbol_that_the_library_has_lost_and_will_not_record_that(self):
        self.link("moe_open")
        for action in "check", "record":
            self.assertIn("function moe_close is not in the library", self.abi(action, HEADER))

    def test_allows_additions_and_keeps_the_first_size(self):
        self.link("moe_open", "moe_close", "moe_more")
        grown = HEADER.replace("int deep;", "int deep; long more;") + "void moe_more(void);"
        grown = grown.replace("MOE_BLUE = 1", "MOE_BLUE = 1, MOE_GREEN = 2")
        self.assertEqual(self.abi("record", grown), "")
        self.assertIn("<moe_box> = 24;", (self.root / "engine/api/first_sizes.h").read_text())
        self.assertIn("value MOE_GREEN is gone", self.abi("check", HEADER))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
