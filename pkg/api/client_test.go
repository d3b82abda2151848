package api

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// serve answers on a socket whose path is too long for a sockaddr_un.
func serve(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep", 40))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	client := &Client{Conf: Conf{Server: "head", Socket: filepath.Join(dir, "pbs.sock")}}
	listener, err := Listen(client.Socket, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return client
}

func TestALostReplyIsAskedForAgainUnderTheSameID(t *testing.T) {
	var mu sync.Mutex
	var ids []string
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if ids = append(ids, r.Header.Get(RequestIDHeader)); len(ids) < 3 {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, `{"id":"7.head"}`)
	})
	submitted, err := client.Submit(t.Context(), &Submission{})
	mu.Lock()
	defer mu.Unlock()
	if err != nil || submitted.ID != "7.head" || ids[0] == "" || ids[0] != ids[2] {
		t.Errorf("got %+v, %v after requests %q", submitted, err, ids)
	}
}

func TestAListThatIsCutShortIsAnError(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "{}\n")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
	err := client.Jobs(t.Context(), &Query{}, func(Listed) error { return nil })
	if _, down := errors.AsType[*Unreachable](err); !down {
		t.Errorf("got %v", err)
	}
}

func TestConfAsPeopleSaveIt(t *testing.T) {
	for _, content := range []string{
		"PBS_SERVER=head\nPBS_SOCKET='/a b/s'\n",
		"\ufeffPBS_SERVER=head\r\nPBS_SOCKET=\"/a b/s\"\r\n",
		"# PBS_SERVER=old\n  export PBS_SERVER = head # ours\nPBS_START_MOM=1\nPBS_SOCKET=/a' 'b/s",
		"PBS_SERVER=head\nPBS_SOCKET=/a\\ b/s\n",
	} {
		path := filepath.Join(t.TempDir(), "pbs.conf")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if conf, err := ReadConf(path); err != nil || conf != (Conf{Path: path, Server: "head", Socket: "/a b/s"}) {
			t.Errorf("%q: got %+v, %v", content, conf, err)
		}
	}
}
