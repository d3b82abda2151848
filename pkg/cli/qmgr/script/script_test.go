package script

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func drain(reader *Reader) (items []Item) {
	for item, ok := reader.Next(); ok; item, ok = reader.Next() {
		items = append(items, item)
	}
	return items
}

func readAll(text string) []Item { return drain(NewReader(strings.NewReader(text))) }

func TestSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"s s scheduling=t":                                "set server scheduling = t",
		"SET Queues a , b Priority+=1,enabled = y":        "set queue a,b Priority += 1, enabled = y",
		"s sc default policy=mlfq":                        "set sched default policy = mlfq",
		"c r fast-disk type=long flag=nh":                 "create resource fast-disk type = long, flag = nh",
		"s n n-1 resources_available.fast-disk-=1":        "set node n-1 resources_available.fast-disk -= 1",
		"s q a acl_users = -bob":                          "set queue a acl_users = -bob",
		"s q a acl_users=+al,-bob,enabled=t":              `set queue a acl_users = "+al,-bob", enabled = t`,
		"s s max_run=[u:a=1], [u:b=2]":                    `set server max_run = "[u:a=1],[u:b=2]"`,
		"s s resources_default.nodes=1:ppn=2#excl # why":  `set server resources_default.nodes = "1:ppn=2#excl"`,
		`s s comment='a "b"; #c'#d`:                       `set server comment = 'a "b"; #c'`,
		`s s comment=""`:                                  `set server comment = ""`,
		"s q a \\ \r\n\tenabled\u00a0=\u00a0t ;":          "set queue a enabled = t",
		"\ufeff# it's a comment \\\nu s comment,managers": "unset server comment, managers",
		"u q a,b resources_max.mem":                       "unset queue a,b resources_max.mem",
		"l n @default state, comment":                     "list node @default state, comment",
		"s q a\u200b acl_users += -e\u00adve\u200b":       "set queue a acl_users += -eve",
		"s s comment='a\u200bb'":                          "set server comment = \"a\u200bb\"",
		"p s":                                             "print server",
		"a q a@head":                                      "active queue a@head",
		"? queue":                                         "help queue",
		"exit":                                            "quit",
	} {
		if items := readAll(text); len(items) != 1 || items[0].Err != nil || items[0].Statement.String() != want {
			t.Errorf("%q: got %+v, want %s", text, items, want)
		}
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"frob server":                      "Illegal operation: frob",
		"set":                              "Illegal object type",
		"set cue a enabled=t":              `Illegal object type: "cue"`,
		"set server":                       "expected ATTRIBUTE = VALUE",
		"set queue a enabled":              `found "enabled"`,
		"set server comment =":             "the value is missing",
		"set server scheduling == t":       "single =",
		"set server comment = two words":   "quotes round a value",
		"set queue a acl_users=b, enabled": `found "enabled"`,
		"set queue a enabled=t,":           "the end of the directive",
		`set server comment = "open`:       "not closed",
		"set server comment = “curly”":     "typographic quote",
		"set server comment = caf\xe9":     "UTF-8",
		"set server comment = \x1b[2J":     `\x1b`,
		"delete queue a b":                 `found "b"`,
		"unset server":                     "the attribute to unset",
		"unset queue a resources_max.":     "no attribute name",
		"import server dump":               "qmgr < FILE",
		strings.Repeat("x", 2<<20):         "at most 1048576 bytes",
		strings.Repeat("xxxx\\\n", 1<<19):  "at most 1048576 bytes",
	} {
		if items := readAll(text); len(items) != 1 || items[0].Err == nil || !strings.Contains(items[0].Err.Error(), want) {
			t.Errorf("%.50q: got %.300s, want an error with %q", text, fmt.Sprint(items), want)
		}
	}
}

func TestLinesAreCountedAcrossEndingsMistakesAndHookContent(t *testing.T) {
	lines := []string{"# one", "p s; l \\", "s; p sc", `s s comment="`, "import hook h application/x-python base64 -", "cCBz", "", "", "l q"}
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		var got []string
		for _, item := range drain(NewReader(iotest.OneByteReader(strings.NewReader(strings.Join(lines, ending))))) {
			got = append(got, fmt.Sprint(item.Line, " ", item.Statement.Verb))
		}
		if want := []string{"2 print", "2 list", "3 print", "4 ", "5 import", "9 list"}; !slices.Equal(got, want) {
			t.Errorf("ending %q: got %q, want %q", ending, got, want)
		}
	}
}

func TestAnyValueReadsBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("ab1 \t\"'#;,\\=+-[]:@é“\u00a0")
	for range 5000 {
		want := Statement{Verb: Set, Object: pbs.QueueObject, Names: []string{"a", "b"}[:random.IntN(3)]}
		if len(want.Names) == 0 {
			want.Names = nil
		}
		for range 1 + random.IntN(3) {
			value := make([]rune, random.IntN(8))
			for i := range value {
				value[i] = alphabet[random.IntN(len(alphabet))]
			}
			op := []pbs.Op{pbs.Assign, pbs.Add, pbs.Subtract}[random.IntN(3)]
			want.Settings = append(want.Settings, pbs.Setting{Name: "name", Resource: "res"[:3*random.IntN(2)], Op: op, Value: pbs.Text(value)})
		}
		readsBack(t, want)
	}
}

func readsBack(t *testing.T, want Statement) {
	t.Helper()
	if items := readAll(want.String()); len(items) != 1 || !reflect.DeepEqual(items[0].Statement, want) {
		t.Fatalf("%q: got %#v, want %#v", want, items, want)
	}
}

func FuzzReader(f *testing.F) {
	dumps, err := filepath.Glob("../testdata/*.qmgr")
	if err != nil || len(dumps) == 0 {
		f.Fatalf("found no dumps: %v", err)
	}
	for _, path := range dumps {
		dump, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		for line := range strings.Lines(string(dump)) {
			f.Add(line)
		}
	}
	f.Add("u q a,b x.y;l n @default state;s q a \\\n x+='\"', y-=1,2")
	f.Fuzz(func(t *testing.T, text string) {
		for _, item := range readAll(text) {
			if item.Err == nil {
				readsBack(t, item.Statement)
			}
		}
	})
}
