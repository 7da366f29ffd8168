package words

import (
	"testing"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

type cases []struct{ got, want string }

func (cs cases) check(t *testing.T) {
	t.Helper()
	for _, c := range cs {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestANounAgreesWithItsCount(t *testing.T) {
	cases{
		{Count(0, "alloc"), "0 allocs"},
		{Count(1, "copy"), "1 copy"},
		{Count(uint32(3), "healthy copy"), "3 healthy copies"},
	}.check(t)
}

func TestAListShowsFiveAndCountsTheRest(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e", "f"}
	cases{
		{List(nil), ""},
		{List(names[:5]), "a, b, c, d, e"},
		{List(names), "a, b, c, d, e and 1 more"},
	}.check(t)
}

func TestADurationHasThePrecisionThatSuitsIt(t *testing.T) {
	cases{
		{Duration(-time.Minute), "0s"},
		{Duration(449 * time.Millisecond), "0.4s"},
		{Duration(9960 * time.Millisecond), "10s"},
		{Duration(12400 * time.Millisecond), "12s"},
		{Duration(59600 * time.Millisecond), "1m"},
		{Duration(10*time.Minute + 30*time.Second), "10m30s"},
		{Duration(90 * time.Minute), "1h30m"},
		{Duration(time.Hour + 20*time.Second), "1h20s"},
		{Duration(100 * time.Hour), "100h"},
	}.check(t)
}

func TestAnEnumLosesItsPrefixAndAnUnknownOneIsItsNumber(t *testing.T) {
	cases{
		{Enum(ebbv1.Phase_PHASE_STOPPING_SYSTEM), "stopping_system"},
		{Enum(ebbv1.OnDeadline_ON_DEADLINE_FORCE), "force"},
		{Enum(ebbv1.Phase(99)), "99"},
	}.check(t)
}

func TestClippedTextIsValidUTF8(t *testing.T) {
	cases{
		{Clip("node", 4), "node"},
		{Clip("node-1", 4), "node..."},
		{Clip("a節点", 5), "a節\uFFFD..."},
		{Clip("a\xffb", 10), "a\uFFFDb"},
	}.check(t)
}

func TestPrintableEscapesOnlyControlCharacters(t *testing.T) {
	cases{
		{Printable(`nœud 節点 'a' "b" \n`), `nœud 節点 'a' "b" \n`},
		{Printable("a\r\nb\tc"), `a\r\nb\tc`},
		{Printable("\x1b[2J\a\x00\x7f"), `\x1b[2J\a\x00\x7f`},
		{Printable("\u009b\u202e\u2028"), `\u009b\u202e\u2028`},
		{Printable("\x9b"), `\ufffd`},
		{Quote("a\u200cb\u200d\u3000\u200b\n"), "\"a\u200cb\u200d\u3000" + `\u200b\n"`},
	}.check(t)
}

func TestOnlyALongIDIsShortened(t *testing.T) {
	cases{
		{ShortID("35971be6-e9bb-024a-8955-82fe0e42e048"), "35971be6"},
		{ShortID("twelve-chars"), "twelve-chars"},
		{ShortID("ééééééééééééé"), "éééééééé"},
	}.check(t)
}

func TestOnlyTheKindInTheNameOfAJobIsRespelled(t *testing.T) {
	for _, c := range []struct{ cluster, name, want string }{
		{"kubernetes", "statefulset job/deployment", "StatefulSet job/deployment"},
		{"kubernetes", "bare pod shop/debug", "bare pod shop/debug"},
		{"nomad", "deployment x/alloc", "job deployment x/alloc"},
		{"sim", "job", "job"},
	} {
		if got := Job(c.cluster, c.name); got != c.want {
			t.Errorf("%q on %s is %q, want %q", c.name, c.cluster, got, c.want)
		}
	}
}
