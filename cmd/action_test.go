package cmd

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/spf13/pflag"

	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/ui"
)

type vacuumRequest struct {
	target state.Ref
	jobs   int
}

func (r vacuumRequest) Command() state.Command {
	return state.Ballast("vacuum").On(r.target).With("--jobs", strconv.Itoa(r.jobs))
}

// vacuum is an action that cmd, ui and keymap have never heard of. No system plans it, so the
// engine's refusal repeats the request that reached it.
var vacuum = action.Action{
	Name: "vacuum",
	Key: &action.Key{Default: "V", Help: "reclaim dead rows", Rank: 1, Form: func(*state.Snapshot) (*action.Form, error) {
		request := vacuumRequest{target: state.Ref{Kind: state.KindStatefulSet, Name: "orders"}}
		return action.NewForm("Vacuum orders", &request, action.Parsed("Jobs", "1", "tables at once", &request.jobs, strconv.Atoi)), nil
	}},
	Subcommand: &action.Subcommand{
		Usage: "sts/NAME", Short: "Reclaim dead rows", Example: "  ballast vacuum sts/orders",
		Kinds:          []string{state.KindStatefulSet},
		NeedsNoCluster: func(string, string) bool { return true },
		Flags: func(flags *pflag.FlagSet) action.Parser {
			var request vacuumRequest
			flags.IntVar(&request.jobs, "jobs", 1, "tables at once")
			return func(in *action.Invocation) (_ state.Request, err error) {
				request.target, err = state.ParseRef(in.Args[0], "", in.Kinds...)
				return request, err
			}
		},
	},
}

func TestADeclaredActionHasASubcommandWithHelpAndCompletion(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	for line, wanted := range map[string][]string{
		"--help":                     {"vacuum", "Reclaim dead rows"},
		"vacuum --help":              {"ballast vacuum sts/NAME", "ballast vacuum sts/orders", "--jobs int", "--dry-run"},
		"__complete vac":             {"vacuum\t"},
		"__complete vacuum s":        {"sts/\n"},
		"__complete vacuum --j":      {"--jobs\t"},
		"vacuum":                     {"accepts 1 arg"},
		"vacuum pod/orders-0":        {"write sts/NAME"},
		"vacuum sts/orders --jobs 4": {`no system handles "vacuum sts/orders --jobs 4"`},
	} {
		a, out := newApp(), &strings.Builder{}
		a.actions = append(a.actions, vacuum)
		root := a.rootCommand()
		root.SetOut(out)
		root.SetErr(io.Discard)
		root.SetArgs(strings.Fields(line))
		err := root.ExecuteContext(t.Context())
		got := fmt.Sprint(out, err)
		for _, want := range wanted {
			if !strings.Contains(got, want) {
				t.Errorf("ballast %s lacks %q:\n%s", line, want, got)
			}
		}
	}
}

func TestADeclaredActionHasAKeyWithHelpAndAForm(t *testing.T) {
	actions := append(controllers.Actions(), vacuum)
	if rebound, err := keymap.New(actions, map[string][]string{"vacuum": {"X"}}); err != nil || rebound.Action("X") != "vacuum" {
		t.Errorf("the config file cannot rebind the key: %v", err)
	}
	keyboard, screen := openConsole(t, actions)
	for _, step := range []struct{ keys, want string }{
		{"", "V vacuum"},
		{"?", "reclaim dead rows"},
		{"qV", "Vacuum orders"},
		{"4\r", `no system handles "vacuum sts/orders --jobs 4"`},
	} {
		if _, err := io.WriteString(keyboard, step.keys); err != nil {
			t.Fatal(err)
		}
		for shown := ""; !strings.Contains(shown, step.want); {
			select {
			case more := <-screen:
				shown += more
			case <-time.After(time.Minute):
				t.Fatalf("after %q the console lacks %q:\n%s", step.keys, step.want, shown)
			}
		}
	}
}

// openConsole runs the console on an empty cluster and a terminal of its own.
func openConsole(t *testing.T, actions []action.Action) (keyboard io.Writer, screen <-chan string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			<-r.Context().Done()
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, "{}")
	}))
	t.Cleanup(server.Close)
	settings := state.Settings{Process: state.ConsoleProcess, StateDir: t.TempDir()}
	engine, err := controllers.New(&kube.Target{Config: &rest.Config{Host: server.URL}}, kube.Scope{}, settings, nil, slog.New(slog.DiscardHandler))
	must(t, err)
	keys, err := keymap.New(actions, nil)
	must(t, err)
	theme, err := themes.Load("mono", "", func(name string) string { return map[string]string{"NO_COLOR": "1", "TERM": "dumb"}[name] })
	must(t, err)
	user, terminal, err := pty.Open()
	must(t, err)
	must(t, pty.Setsize(user, &pty.Winsize{Cols: 120, Rows: 40}))
	output, ended := make(chan string, 1000), make(chan error)
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			n, err := user.Read(buffer)
			if err != nil {
				return
			}
			output <- string(buffer[:n])
		}
	}()
	go func() {
		_, err := ui.Run(t.Context(), ui.Config{
			Session: &ui.Session{Engine: engine, Theme: theme}, Actions: actions, Keys: keys, View: state.ViewOverview,
			Guard: func(_ string, work func() error) error { return work() },
		}, terminal, terminal)
		ended <- err
	}()
	t.Cleanup(func() { must(t, errors.Join(<-ended, terminal.Close(), user.Close())) })
	return user, output
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
