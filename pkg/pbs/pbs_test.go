package pbs

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestValues(t *testing.T) {
	for _, test := range []struct {
		kind        Kind
		typed, text string
		n           int64
	}{
		{KindSize, "1G", "1gb", 1 << 30},
		{KindSize, "1024kB", "1024kb", 1 << 20},
		{KindSize, "2mw", "2mw", 16 << 20},
		{KindSize, "100", "100b", 100},
		{KindSize, "4 GiB", "4gb", 4 << 30},
		{KindSize, "1.5gb", "1536mb", 3 << 29},
		{KindSize, "0.1gb", "104858kb", 104858 << 10},
		{KindDuration, "90", "00:01:30", 90_000},
		{KindDuration, "10:00", "00:10:00", 600_000},
		{KindDuration, "00:90:00", "01:30:00", 5_400_000},
		{KindDuration, "1:00:00:00", "24:00:00", 86_400_000},
		{KindDuration, "1:2:3.5", "01:02:04", 3_724_000},
		{KindFloat, "2.50", "2.5", 2_500_000},
		{KindBool, "y", "True", 1},
		{KindStringArray, "a, b", "a,b", 0},
	} {
		if got, err := ParseValue(test.kind, test.typed); err != nil || got != (Value{test.kind, test.n, test.text}) {
			t.Errorf("%s %q: got %+v, %v", test.kind, test.typed, got, err)
		}
	}
	for kind, bad := range map[Kind][]string{
		KindSize:     {"", "gb", "-1", "1xb", "1,5gb", "1e3", "1..2gb", "99999999pb", "1ib"},
		KindDuration: {"", "1h", "1-00:00:00", "-5", "1:2:3:4:5", "1.5:00", "9999999999:00:00", "::"},
		KindLong:     {"", "1.5", "two"},
		KindFloat:    {"NaN", "Inf"},
		KindBool:     {"maybe"},
	} {
		for _, typed := range bad {
			if got, err := ParseValue(kind, typed); err == nil {
				t.Errorf("%s %q was read as %+v", kind, typed, got)
			}
		}
	}
}

func TestRefs(t *testing.T) {
	for typed, want := range map[string]string{
		"12": "12.head", "12.head.example.org\n": "12.head.example.org", "12[]": "12[].head", "12[7].other@third": "12[7].other",
		"12[2-9:3]@head:15001": "12[2-8:3].head", "12[3,1,2]": "12[1-3].head",
	} {
		if ref, err := ParseRef(typed); err != nil || ref.At("head") != want {
			t.Errorf("%q: got %s, %v, want %s", typed, ref.At("head"), err, want)
		}
	}
	for _, typed := range []string{"", "abc", "-1", "+1", "12[", "12[a]", "12[3-1]", "12x", "1 2", "12.head[3]"} {
		if ref, err := ParseRef(typed); err == nil {
			t.Errorf("%q was read as %s", typed, ref)
		}
	}
}

func TestIndicesBehaveAsASet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var plain []int
		for index, step := random.IntN(3), 1; index < 60; index += step {
			if plain = append(plain, index); random.IntN(5) == 0 {
				step = 1 + random.IntN(4)
			}
		}
		set := CollectIndices(slices.Values(plain))
		for range 30 {
			index := random.IntN(62)
			if set.Contains(index) != slices.Contains(plain, index) {
				t.Fatalf("%s: Contains(%d) is wrong", set, index)
			}
			set, plain = set.Without(index), slices.DeleteFunc(plain, func(i int) bool { return i == index })
			var reread Indices
			if err := reread.UnmarshalText([]byte(set.String())); err != nil || !slices.Equal(slices.Collect(reread.All()), plain) || set.Count() != len(plain) {
				t.Fatalf("%s reads back as %s (%v), want %v", set, reread, err, plain)
			}
		}
	}
}

func TestTextSurvivesJSON(t *testing.T) {
	for _, text := range []Text{"", "plain", "{braces}", "caf\xe9", "line\nbreak"} {
		var back Text
		encoded, err := json.Marshal(text)
		if err != nil || json.Unmarshal(encoded, &back) != nil || back != text {
			t.Errorf("%q came back as %q (%v)", text, back, err)
		}
	}
}

func TestOutputPaths(t *testing.T) {
	context := PathContext{Server: "head", Home: "/home/a", JobDir: "/home/a", Lookup: func(name string) (string, bool) { return "v", name == "V" }}
	plain, subjob := JobID{Seq: 9}, SubjobID(9, 4)
	for _, test := range []struct {
		id   JobID
		spec Spec
		want string
	}{
		{plain, Spec{}, "/w$V/a_b.o9"},
		{plain, Spec{FileStem: "first"}, "/w$V/first.o9"},
		{plain, Spec{FileStem: strings.Repeat("x", 300)}, "/w$V/" + strings.Repeat("x", 230) + ".o9"},
		{subjob, Spec{}, "/w$V/a_b.o9.4"},
		{subjob, Spec{TorqueArray: true}, "/w$V/a_b.o9-4"},
		{subjob, Spec{TorqueArray: true, Stdout: OutputFile{Path: "log"}}, "/w$V/log-4"},
		{subjob, Spec{TorqueArray: true, Stdout: OutputFile{Path: "/dev/null"}}, "/dev/null"},
		{subjob, Spec{Stdout: OutputFile{Path: "o.^array_index^.$PBS_ARRAYID"}}, "/w$V/o.4.4"},
		{plain, Spec{Stdout: OutputFile{Path: "logs/"}}, "/w$V/logs/9.head.OU"},
		{plain, Spec{Stdout: OutputFile{Host: "login", Path: "out"}}, "/home/a/out"},
		{plain, Spec{Stdout: OutputFile{Path: "$HOME/${PBS_JOBID}-$V-$UNSET-$"}}, "/home/a/9.head-v-$UNSET-$"},
		{plain, Spec{Keep: "oe", Stdout: OutputFile{Path: "out"}}, "/home/a/a_b.o9"},
		{plain, Spec{Keep: "oed", Stdout: OutputFile{Path: "../out"}}, "/w$V/../out"},
	} {
		test.spec.Name, test.spec.WorkDir = "a/b", "/w$V"
		if got := (&Job{ID: test.id, Spec: &test.spec}).OutputPath(Stdout, context); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

func TestAccessLists(t *testing.T) {
	list := AccessList{"-eve", "alice@*.example.org", "bob@login1.example.org", "e*"}
	for who, want := range map[string]bool{
		"eve@login1": false, "erin@x": true, "alice@a.example.org": true, "alice@elsewhere": false, "bob@login1": true, "bob@login10": false, "carol@login1": false,
	} {
		user, host, _ := strings.Cut(who, "@")
		if list.Admits(host, user) != want {
			t.Errorf("%s: want %t", who, want)
		}
	}
}
