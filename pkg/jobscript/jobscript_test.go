package jobscript

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"
)

var testNow = time.Date(2027, time.January, 31, 18, 30, 20, 0, time.UTC)

func TestClean(t *testing.T) {
	const payload = "\x89PNG\r\n\x1a\n\x00\x00\r\n\xff"
	for _, row := range [][2]string{
		{"\ufeff#!/bin/sh\r\necho\r\n", "#!/bin/sh\necho\n"},
		{"#!/bin/sh\necho a\r\necho b\r\r\necho c\r", "#!/bin/sh\necho a\necho b\necho c"},
		{"#!/bin/sh\r#PBS -N x\recho\r", "#!/bin/sh\n#PBS -N x\necho\n"},
		{"#!/bin/sh\nprintf 'a\rb'\n", "#!/bin/sh\nprintf 'a\rb'\n"},
		{"#!/bin/sh\r\n# caf\xe9\r\necho\r\n", "#!/bin/sh\n# caf\xe9\necho\n"},
		{"#!/bin/sh\nexit\n" + payload, "#!/bin/sh\nexit\n" + payload},
		{"#!/bin/sh\r\nexit\r\n" + payload, "#!/bin/sh\nexit\n" + payload},
		{"#!/bin/sh\r\n# caf\xe9\r\nexit\r\n" + payload, "#!/bin/sh\n# caf\xe9\nexit\n" + payload},
	} {
		if got, err := Clean([]byte(row[0])); err != nil || string(got) != row[1] {
			t.Errorf("Clean(%q) = %q, %v; want %q", row[0], got, err, row[1])
		}
	}
	for _, row := range [][2]string{
		{"\xff\xfe#\x00!\x00", "UTF-16"}, {"\x00#\x00!\x00/", "UTF-16"}, {"#\x00!\x00/\x00", "UTF-16"}, {"\x7fELF\x02\x01\x01\x00", "qsub -- "},
	} {
		if _, err := Clean([]byte(row[0])); err == nil || !strings.Contains(err.Error(), row[1]) {
			t.Errorf("Clean(%q): %v; want %q", row[0], err, row[1])
		}
	}
}

func TestParseTime(t *testing.T) {
	for text, want := range map[string]string{
		"1900": "2027-01-31 19:00:00", "1830": "2027-01-31 18:30:00", "1829.59": "2027-02-01 18:29:59",
		"301200": "2027-03-30 12:00:00", "01010000": "2028-01-01 00:00:00", "02290000": "2028-02-29 00:00:00",
		"2501020304": "2025-01-02 03:04:00", "203012312359.01": "2030-12-31 23:59:01",
		"": "", "900": "", "2400": "", "1860": "", "321200": "", "02300000": "", "202702290000": "", "1830.5": "", "18:30": "",
	} {
		got, err := ParseTime(text, testNow)
		if (err != nil) != (want == "") || err == nil && got.Format(time.DateTime) != want {
			t.Errorf("ParseTime(%q) = %v, %v; want %q", text, got, err, want)
		}
	}
}

func settingsOf(t *testing.T, options []Option, err error) *Request {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	for i := range options {
		options[i].Origin = Origin{Source: CommandLine}
	}
	request, err := Qsub.Combine(options, testNow)
	if err != nil {
		t.Fatal(err)
	}
	for i := range request.Settings {
		request.Settings[i].From = Option{}
	}
	return request
}

// However the same options are laid out in a script, they mean what they do
// on the command line.
func TestLayoutDoesNotChangeMeaning(t *testing.T) {
	pool := [][2]string{
		{"N", "a.b"}, {"l", "select=2:ncpus=4+1:mem=1gb"}, {"l", "walltime=1:00:00,cput=5"}, {"W", "depend=afterok:1:2,after:3"},
		{"v", "A=1,B=x"}, {"M", "a@b,c@d"}, {"J", "1-9:2%3"}, {"o", "logs/a#b"}, {"V", ""}, {"h", ""}, {"p", "-3"},
	}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 3000 {
		var args []string
		script := pick("", "\ufeff") + "#!/bin/sh\n#PBS"
		for _, at := range random.Perm(len(pool))[:1+random.IntN(len(pool))] {
			letter, value := pool[at][0], pool[at][1]
			args = append(args, "-"+letter+value)
			script += pick(" ", "\t", "\u00a0", " \\\n ", "\n#PBS", " # it's so\n\n##PBS -z\n  #PBS ") + pick("-", "–", "−") + letter
			if value == "" {
				continue
			}
			switch random.IntN(4) {
			case 0:
				value = strings.ReplaceAll(pick(`"?"`, "'?'", "“?”"), "?", value)
			case 1:
				if strings.Contains(listLetters, letter) {
					value = strings.NewReplacer("=", pick(" = ", " ="), ",", pick(", ", " , "), ":", pick(":", " : ")).Replace(value)
				}
			}
			script += pick("", " ", "  ", "=") + value
		}
		cleaned, err := Clean([]byte(strings.ReplaceAll(script+"\necho\n", "\n", pick("\n", "\r\n"))))
		if err != nil {
			t.Fatal(err)
		}
		header, err := ReadHeader(cleaned, DefaultPrefix)
		got := settingsOf(t, header.Options, err)
		options, _, err := Qsub.ReadArguments(args)
		if want := settingsOf(t, options, err); !reflect.DeepEqual(got, want) {
			t.Fatalf("%q gives\n%+v\nbut %q gives\n%+v", script, got, args, want)
		}
	}
}

func checkMistake(t *testing.T, err error, lines int) {
	t.Helper()
	mistake, ok := errors.AsType[*Error](err)
	if !ok || mistake.Origin.Source == Directives && (mistake.Origin.Line < 1 || mistake.Origin.Line > lines) {
		t.Fatalf("%v names no place", err)
	}
	if strings.ContainsFunc(err.Error(), unicode.IsControl) {
		t.Fatalf("%q has a control character", err)
	}
}

func FuzzScript(f *testing.F) {
	f.Add([]byte("#!/bin/sh\r\n#PBS -l select = 1 : ncpus=2, mem=\"1,b\" \\\r\n –N “x” # c\r\nx\r\n#PBS -q y"))
	f.Add([]byte("#PBS -W x=QOS:a;GRES:b,depend=after:1,a -v A='x,y',B\\,C -F \"a 'b'\" -a 1200 -t 1%2\n"))
	f.Fuzz(func(t *testing.T, script []byte) {
		cleaned, err := Clean(script)
		if err != nil {
			return
		}
		if _, payload := cutPayload(script); len(payload) == 0 && bytes.Contains(cleaned, []byte("\r\n")) {
			t.Fatalf("%q keeps a CRLF", cleaned)
		}
		header, err := ReadHeader(cleaned, DefaultPrefix)
		notes := header.Notes
		if err == nil {
			var request *Request
			if request, err = Qsub.Combine(header.Options, testNow); err == nil {
				notes = append(notes, request.Notes...)
			}
		}
		if err != nil {
			checkMistake(t, err, 1+bytes.Count(cleaned, []byte("\n")))
		}
		if strings.ContainsFunc(strings.Join(notes, ""), unicode.IsControl) {
			t.Fatalf("%q has a control character", notes)
		}
	})
}

func FuzzArguments(f *testing.F) {
	f.Add("-hVlselect=1,wd\x00-N=x\x00-v\x00A='x,y',B\x00--\x00-z")
	f.Add("-Wdepend=after:1,block=y\x00–a\x0012311200.05\x00job.sh")
	f.Fuzz(func(t *testing.T, joined string) {
		args := strings.Split(joined, "\x00")
		for _, grammar := range []Grammar{Qsub, Qalter} {
			options, rest, err := grammar.ReadArguments(args)
			if err == nil {
				if len(options) == 0 && len(rest) != len(args) {
					t.Fatalf("%q lost an argument", args)
				}
				_, err = grammar.Combine(options, testNow)
			}
			if err != nil {
				checkMistake(t, err, 0)
			}
		}
	})
}
