package history

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ballast-ops/ballast/internal/state"
)

// watcher is a live store with its recorder, on the clock of a synctest bubble.
type watcher struct {
	*Recorder
	stop func()
}

func startWatcher(t testing.TB, folder Folder, namespaces ...string) watcher {
	store := state.NewStore(state.Status{Namespaces: namespaces, Link: state.Link{State: state.Online}})
	store.SetSource(state.Source{Resource: "pods", State: state.Live})
	r := &Recorder{Folder: folder, Store: store, Heard: time.Now, SleptSince: func(time.Time) bool { return false }, Report: func(problem string) { t.Error(problem) }}
	r.Follow()
	r.Flush()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { r.Run(ctx); close(done) }()
	return watcher{r, func() { cancel(); <-done }}
}

func roomy(t testing.TB) Folder {
	return Folder{Dir: t.TempDir(), Size: 256 << 20, Retention: 168 * time.Hour}
}

func playerOf(source Source, namespaces ...string) *Player {
	return &Player{Source: source, Namespaces: namespaces, Events: func() []state.Event { return nil }}
}

func (p *Player) mustSeek(t testing.TB, at time.Time) *state.Store {
	t.Helper()
	if err := p.Seek(at); err != nil {
		t.Fatal(err)
	}
	return p.Store()
}

// fill sets every field that can be stored, so that one which the format loses is found.
func fill(v reflect.Value, random *rand.Rand) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(random.Int64N(2e9), 0).UTC()))
	case v.Kind() == reflect.String:
		v.SetString(fmt.Sprint("wörd \"", random.IntN(100)))
	case v.Kind() == reflect.Bool:
		v.SetBool(random.IntN(4) > 0)
	case v.CanInt():
		v.SetInt(random.Int64N(5))
	case v.CanFloat():
		v.SetFloat(float64(random.IntN(9)) / 2)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() && v.Type().Field(i).Name != "Detail" {
				fill(v.Field(i), random)
			}
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		v.SetBytes([]byte(`{"passed":true}`))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), random)
	}
}

func changeOne[T state.Row](index *state.Index[T], random *rand.Rand) {
	var row T
	if all := index.All(); len(all) > 5 && random.IntN(2) == 0 {
		index.Delete(all[random.IntN(len(all))].Key().ID)
		return
	}
	fill(reflect.ValueOf(&row).Elem(), random)
	reflect.ValueOf(&row).Elem().FieldByName("Namespace").SetString("shop")
	index.Put(row)
}

func changeAny(s *state.Store, random *rand.Rand, which int) {
	[]func(){
		func() { changeOne(s.Workloads, random) }, func() { changeOne(s.Roles, random) }, func() { changeOne(s.Chaos, random) }, func() { changeOne(s.Volumes, random) },
		func() { changeOne(s.Redis, random) }, func() { changeOne(s.Operations, random) }, func() { changeOne(s.Findings, random) },
	}[which%7]()
}

func rowsOf(s *state.Store) []any {
	return []any{s.Workloads.All(), s.Roles.All(), s.Chaos.All(), s.Volumes.All(), s.Redis.All(), s.Operations.All(), s.Findings.All()}
}

func recordingOf(t testing.TB, source Source, span state.Span) []byte {
	var file bytes.Buffer
	if hasRows, err := (&Recording{Context: "prod", Span: span}).Write(&file, source); err != nil || !hasRows {
		t.Fatal(hasRows, err)
	}
	return file.Bytes()
}

func TestThePastEqualsWhatWasLiveThen(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			random, folder := rand.New(rand.NewPCG(seed, 0)), roomy(t)
			folder.Retention = 20 * time.Minute // for several segments
			w := startWatcher(t, folder)
			var times []time.Time
			var live [][]any
			for range 300 {
				time.Sleep(time.Duration(1 + random.Int64N(int64(5*time.Second))))
				changeAny(w.Store, random, random.IntN(7))
				times, live = append(times, time.Now()), append(live, rowsOf(w.Store))
			}
			w.stop()
			recording, err := ReadRecording(bytes.NewReader(recordingOf(t, folder, state.Span{From: times[100], Until: times[299]})))
			if err != nil || len(folder.entries()) < 2 {
				t.Fatal(err, len(folder.entries()))
			}
			fromFolder, fromFile := playerOf(folder), playerOf(recording)
			for _, i := range random.Perm(len(times))[:80] {
				if diff := cmp.Diff(live[i], rowsOf(fromFolder.mustSeek(t, times[i]))); diff != "" {
					t.Fatalf("seed %d, change %d: %s", seed, i, diff)
				} else if then := fromFile.mustSeek(t, times[i]); then.Status().Past.InGap != (i < 100) || i >= 100 && !cmp.Equal(live[i], rowsOf(then)) {
					t.Fatalf("seed %d: the recording differs at change %d", seed, i)
				}
			}
		})
	}
}

func role(status string, lag int64) state.Role {
	return state.Role{UID: "u", Namespace: "shop", Pod: "db-0", Status: status, LagBytes: &lag}
}

func TestStepsPassOverFiguresAndStopAtEachGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := roomy(t)
		for _, statuses := range []string{"A A B", "C C"} {
			w := startWatcher(t, folder)
			for lag, status := range strings.Fields(statuses) {
				time.Sleep(2 * time.Second)
				w.Store.Roles.Put(role(status, int64(lag)))
			}
			time.Sleep(2 * time.Second)
			w.stop()
			time.Sleep(time.Hour)
		}
		p := playerOf(folder)
		p.mustSeek(t, time.Now())
		walk := func(forward bool) (seen string) {
			for moved, err := p.Step(forward); moved || err != nil; moved, err = p.Step(forward) {
				row, _ := p.Store().Roles.Get("u")
				seen += map[bool]string{true: "gap ", false: row.Status + ". "}[p.Store().Status().Past.InGap]
			}
			return seen
		}
		if back, forth := walk(false), walk(true); back != "C. . gap B. A. . " || forth != "A. B. gap . C. " {
			t.Errorf("back: %s; forth: %s", back, forth)
		}
	})
}

func TestATimeOfflineOrOutOfScopeIsAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := roomy(t)
		w := startWatcher(t, folder, "shop")
		w.Store.Roles.Put(role("Running", 0))
		time.Sleep(time.Minute)
		heard := time.Now()
		time.Sleep(10 * time.Second)
		w.writing.Lock()
		w.Heard = func() time.Time { return heard }
		w.writing.Unlock()
		w.Store.SetLink(state.Link{State: state.Offline})
		time.Sleep(time.Minute)
		w.stop()
		if silent := playerOf(folder).mustSeek(t, heard.Add(time.Second)); !silent.Status().Past.InGap || silent.Roles.Len() > 0 || !silent.Status().Past.Gap.From.Equal(heard) {
			t.Errorf("after the server's last word: %+v", silent.Status().Past)
		}
		if !playerOf(folder, "other").mustSeek(t, heard).Status().Past.InGap {
			t.Error("a namespace that was not watched is calm")
		}
		if all := playerOf(folder).mustSeek(t, heard); all.Roles.Len() != 1 || fmt.Sprint(all.Status().Namespaces) != "[shop]" {
			t.Errorf("all namespaces: %+v", all.Status())
		}
	})
}

func TestProgramsOutputIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := roomy(t)
		w := startWatcher(t, folder)
		leak := state.Finding{Namespace: "shop", Evidence: "kept", Detail: "hunter2"}
		w.Store.Findings.Put(leak)
		w.Store.Roles.Put(state.Role{UID: "u", Down: state.Downtime{Detail: "hunter2", Fix: leak}})
		w.Store.Databases.Put(state.Database{ID: "d", Findings: []state.Finding{leak}})
		w.Store.Diagnoses.Put(state.Diagnosis{Log: []string{"hunter2"}})
		w.stop()
		s, err := folder.entries()[0].load()
		var lines bytes.Buffer
		for _, c := range s.changes {
			_, _ = c.writeTo(&lines)
		}
		if text := lines.String(); err != nil || strings.Contains(text, "hunter2") || !strings.Contains(text, "kept") {
			t.Error(err, text)
		}
	})
}

func TestTheOldestGoesFirst(t *testing.T) {
	folder, now := Folder{Dir: t.TempDir(), Size: 4000, Retention: 10 * time.Hour}, time.Now()
	for _, c := range []struct {
		size int
		left string
	}{{1, "[3 4 5]"}, {1500, "[4 5]"}} {
		for i, age := range []time.Duration{20, 11, 9, 2, 1} {
			path := filepath.Join(folder.Dir, fmt.Sprint(i+1, suffix))
			if os.WriteFile(path, make([]byte, c.size), 0o600) != nil || os.Chtimes(path, now, now.Add(-age*time.Hour)) != nil {
				t.Fatal(path)
			}
		}
		folder.sweep(now)
		left, _ := filepath.Glob(folder.Dir + "/*")
		if got := strings.NewReplacer(folder.Dir+"/", "", suffix, "").Replace(fmt.Sprint(left)); got != c.left {
			t.Errorf("of files of %d bytes, %s are left", c.size, got)
		}
	}
}

func TestASegmentThatWasCutShortVouchesForNothingAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := roomy(t)
		w := startWatcher(t, folder)
		w.Store.Roles.Put(role("Running", 0))
		time.Sleep(time.Minute + time.Millisecond)
		path := folder.entries()[0].name
		before, _ := os.Stat(path)
		w.Store.Roles.Put(role("Gone", 0))
		time.Sleep(time.Minute)
		w.stop()
		if err := os.Truncate(path, before.Size()); err != nil {
			t.Fatal(err)
		} else if then := playerOf(folder).mustSeek(t, time.Now()); !then.Status().Past.InGap {
			t.Errorf("it shows %+v", then.Roles.All())
		}
	})
}

var writeSamples = flag.Bool("write-samples", false, "write the samples of a new format version")

// The samples were written by the first version of the format, and must open whole for good.
func TestVersion1OpensWhole(t *testing.T) {
	folder, sample := Folder{Dir: "testdata/v1", Size: 1 << 30, Retention: 1 << 62}, "testdata/v1/night.recording"
	if *writeSamples {
		synctest.Test(t, func(t *testing.T) {
			w := startWatcher(t, folder)
			for which := range 7 {
				changeAny(w.Store, rand.New(rand.NewPCG(1, 1)), which)
			}
			time.Sleep(time.Second)
			w.stop()
			_ = os.WriteFile(sample, recordingOf(t, folder, folder.entries()[0].Span), 0o600)
		})
	}
	file, _ := os.ReadFile(sample)
	recording, err := ReadRecording(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	stored, err := folder.entries()[0].load()
	if err != nil || len(stored.changes) != 8 {
		t.Fatal(err)
	}
	// A field that is renamed or dropped makes the row differ when it is written again.
	for _, c := range stored.changes {
		name, _, _ := c.fields()
		var was, is map[string]any
		again, err := tables[name].clean(c.row)
		if err != nil || codec.Unmarshal(c.row, &was) != nil || codec.Unmarshal(again, &is) != nil {
			t.Fatal(name, err)
		}
		added := cmp.FilterPath(func(path cmp.Path) bool {
			old, _ := path.Last().Values()
			_, isField := path.Last().(cmp.MapIndex)
			return isField && !old.IsValid()
		}, cmp.Ignore())
		if diff := cmp.Diff(was, is, added); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	if diff := cmp.Diff(rowsOf(playerOf(folder).mustSeek(t, stored.Until)), rowsOf(playerOf(recording).mustSeek(t, stored.Until)), cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}
