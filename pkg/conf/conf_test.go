package conf

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func folderWith(t *testing.T, file, text string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func refusedWith(t *testing.T, input string, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%q: got %v, want an error with %q", input, err, part)
		}
	}
}

func TestAddress(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.5": "10.0.0.5:15001", "10.0.0.5:7": "10.0.0.5:7", "Head-1.example.org": "Head-1.example.org:15001", "3com:65535": "3com:65535",
		"fd00::5": "[fd00::5]:15001", "[fd00::5]": "[fd00::5]:15001", "[fd00::5]:7": "[fd00::5]:7",
	} {
		if got, err := Address(text); got != want || err != nil {
			t.Errorf("%q: got %q, %v, want %q", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", ":15001", "0.0.0.0", "::", "10.0.0", "10.0.0.256", "10.0.0.5/24", "15001", "a:", "a:0", "a:65536", "a:pbs", "a, b", "https://a",
	} {
		_, err := Address(text)
		refusedWith(t, text, err, `"`+text+`"`, "write one such as")
	}
}

func TestReadServer(t *testing.T) {
	for text, want := range map[string]Server{
		`address = "10.0.0.5"`:                          {"10.0.0.5:15001", "10.0.0.5:15001"},
		`address = "head:7"`:                            {"head:7", ":7"},
		"address = '10.0.0.5'\nlisten = ':7'":           {"10.0.0.5:15001", ":7"},
		"\ufeff# Ours\r\n\taddress='head' # by DNS\r\n": {"head:15001", ":15001"},
	} {
		if got, err := ReadServer(folderWith(t, serverFile, text)); got != want || err != nil {
			t.Errorf("%q: got %v, %v, want %v", text, got, err, want)
		}
	}
}

func TestServerRefusalsNameTheFix(t *testing.T) {
	for text, parts := range map[string][]string{
		"":                                  {"has no address", "add a line such as"},
		`address = "0.0.0.0"`:               {`address: "0.0.0.0"`, "write one such as"},
		"address = 'a'\nlisten = '0.0.0.0'": {`listen = "0.0.0.0"`, "write ADDRESS:PORT"},
		"address = 'a'\nlisten = ':'":       {`listen = ":"`, "write ADDRESS:PORT"},
		"address = 'a'\nlisten = ':pbs'":    {`listen = ":pbs"`, "write ADDRESS:PORT"},
		"address = 'a'\nport = 7":           {`:2: there is no setting "port"`, `listen = ":15001"`},
		"address = 'a'\naddress = 'b'":      {":2:", "each setting once"},
		"address = 10.0.0.5":                {":1:", `address = "10.0.0.5"`},
		"\n\naddress =":                     {":3:", `address = "10.0.0.5"`},
		"address = \u201ca\u201d":           {`\u201ca\u201d`},
		"address\u00a0= 'a'":                {`address\u00a0=`},
		"# Ours\raddress = 'a'\r":           {`Ours\raddress`, "a line of its own"},
		"\xff\xfea\x00":                     {"save it as UTF-8"},
	} {
		_, err := ReadServer(folderWith(t, serverFile, text))
		refusedWith(t, text, err, append(parts, serverFile)...)
	}
	_, err := ReadServer(t.TempDir())
	refusedWith(t, "no file", err, serverFile, "pbsserver init", "--dir")
}

func TestReadMom(t *testing.T) {
	for text, want := range map[string]Mom{
		`servers = ["a", "10.0.0.5:7"]`: {Servers: []string{"a:15001", "10.0.0.5:7"}, Scratch: "/var/tmp"},
		"servers = ['a']\nncpus = 60\nmem = '240gb'\nngpus = 0\ntmpdir = '/scratch'": {
			Servers: []string{"a:15001"}, Scratch: "/scratch", Hardware: Hardware{CPUs: new(60), Mem: "240gb", GPUs: new(0)},
		},
	} {
		if got, err := ReadMom(folderWith(t, momFile, text)); !reflect.DeepEqual(got, want) || err != nil {
			t.Errorf("%q: got %+v, %v, want %+v", text, got, err, want)
		}
	}
}

func TestMomRefusalsNameTheFix(t *testing.T) {
	const servers = "servers = ['a']\n"
	for text, parts := range map[string][]string{
		"servers = []":             {"names no server", "add a line such as"},
		"servers = 'a'":            {":1:", `servers = ["10.0.0.5"]`},
		"servers = ['a',\n":        {`servers = ["10.0.0.5"]`},
		"servers = ['a,b']":        {`servers: "a,b"`, "write one such as"},
		servers + "cpus = 4":       {`:2: there is no setting "cpus"`, "ncpus = 60"},
		servers + "[node]":         {`:2: there is no setting "node"`},
		servers + "ncpus = '4'":    {":2:", "ncpus = 60"},
		servers + "ncpus = -1":     {"ncpus -1", "0 or more"},
		servers + "ngpus = -1":     {"ngpus -1", "0 or more"},
		servers + "mem = 16gb":     {":2:", `mem = "240gb"`},
		servers + "mem = '16'":     {"mem 16", "such as 16gb"},
		servers + "tmpdir = 'tmp'": {`tmpdir = "tmp"`, "a full path"},
	} {
		_, err := ReadMom(folderWith(t, momFile, text))
		refusedWith(t, text, err, append(parts, momFile)...)
	}
	_, err := ReadMom(t.TempDir())
	refusedWith(t, "no file", err, momFile, "pbsmom join", "--dir")
}

func TestWrittenFilesReadBack(t *testing.T) {
	dir := t.TempDir()
	server := Server{Address: "[fd00::5]:7", Listen: ":8"}
	mom := Mom{Servers: []string{"a:1", "b:2"}, Scratch: `/it's "here"\`, Hardware: Hardware{CPUs: new(0), Mem: "1gb", GPUs: new(2)}}
	for _, err := range []error{server.Write(dir), mom.Write(dir)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if got, err := ReadServer(dir); got != server || err != nil {
		t.Errorf("got %v, %v, want %v", got, err, server)
	}
	if got, err := ReadMom(dir); !reflect.DeepEqual(got, mom) || err != nil {
		t.Errorf("got %+v, %v, want %+v", got, err, mom)
	}
}
