package uuidtext

import (
	"strings"
	"testing"
)

const canonical = "00f3c9a4-0b2e-4d71-9a55-c81e6f20d7b3"

func TestEverySpellingIsOneUUID(t *testing.T) {
	for _, id := range append(Usual(canonical),
		"00F3c9A4-0b2E-4d71-9a55-C81E6F20d7b3",
		"URN:UUID:"+canonical,
		"<"+canonical+">",
		" "+canonical+"\n",
		// Python's uuid.UUID reads these.
		"{{uuid:00f3c9a4--0b2e4d71urn:9a55c81e6f20d7b3-}",
		"0xf3c9a40b2e4d719a55c81e6f20d7b3",
		"+0f3c9a4-0b2e-4d71-9a55-c81e6f20d7b3",
		" f3c9_a4-0b2e-4d71-9a55-c81e6f20d7b3",
		"00f３c٩a𝟜-0b2e-4d71-9a55-c81e6f20d7b3",
		// Java's UUID.fromString reads this one.
		"f3c9a4-b2e-4d71-9a55-c81e6f20d7b3",
		// .NET's Guid.Parse reads these.
		"("+canonical+")",
		"{0x00f3c9a4,0x0b2e,0x4d71,{0x9a,0x55,0xc8,0x1e,0x6f,0x20,0xd7,0xb3}}",
	) {
		if got, isUUID := Canonical(id); got != canonical || !isUUID || !Same(id, strings.ToUpper(canonical)) {
			t.Errorf("%q is read as %q", id, got)
		}
	}
}

func TestOtherIDsStayAsTheyAre(t *testing.T) {
	for _, id := range []string{
		"", "1", "Task-A", "----", canonical + "0", canonical[:35] + "g", "ctx-" + canonical, canonical + ":" + canonical, strings.Repeat("_", 32),
	} {
		if got, isUUID := Canonical(id); got != id || isUUID || Same(id, canonical) {
			t.Errorf("%q is read as %q", id, got)
		}
	}
}

// FuzzCanonical checks that a canonical id is its own canonical form, and that of its usual spellings.
func FuzzCanonical(f *testing.F) {
	f.Add(canonical)
	f.Add("+0f3c9a4-0b2e-4d71-9a55-c81e6f20d7b３")
	f.Add("1-2-3-4-5")
	f.Fuzz(func(t *testing.T, id string) {
		first, isUUID := Canonical(id)
		spellings := []string{first}
		if isUUID {
			spellings = Usual(first)
		}
		for _, spelling := range spellings {
			if again, _ := Canonical(spelling); again != first {
				t.Fatalf("%q is %q, but %q is %q", id, first, spelling, again)
			}
		}
	})
}
