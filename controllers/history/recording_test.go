package history

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
)

func sampleRecording(t testing.TB) (file, body []byte) {
	file, err := os.ReadFile("testdata/v1/night.recording")
	if err != nil {
		t.Fatal(err)
	}
	zipped, _ := gzip.NewReader(bytes.NewReader(file[bytes.IndexByte(file, '\n')+1:]))
	body, _ = io.ReadAll(zipped)
	return file, body
}

func packed(size int, body []byte) []byte {
	file := bytes.NewBufferString(fmt.Sprintf("ballast-recording 1 %d\n", size))
	zipped, _ := gzip.NewWriterLevel(file, gzip.NoCompression)
	_, _ = zipped.Write(body)
	_ = zipped.Close()
	return file.Bytes()
}

func TestABadRecordingIsRefusedWithItsCause(t *testing.T) {
	file, body := sampleRecording(t)
	flipped := bytes.Clone(file)
	flipped[len(file)-6] ^= 1
	badRow := bytes.Replace(body, []byte(`"Pod":"`), []byte(`"Pod":7`), 1)
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"empty":         {nil, "no recording"},
		"another file":  {[]byte("# Incident report\n"), "no recording"},
		"newer":         {[]byte("ballast-recording 2 whatever follows"), "newer ballast"},
		"oversized":     {packed(1<<40, nil), "more than 512"},
		"a hidden bulk": {packed(10, make([]byte, 1<<20)), "length is wrong"},
		"cut short":     {file[:len(file)/2], "damaged"},
		"a flipped bit": {flipped, "checksum"},
		"a bad row":     {packed(len(badRow), badRow), "a row is damaged"},
	} {
		if _, err := ReadRecording(bytes.NewReader(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// It changes the text inside the compression, since the checksum stops every other change.
func FuzzReadRecording(f *testing.F) {
	_, body := sampleRecording(f)
	f.Add(body)
	f.Add(bytes.ReplaceAll(body, []byte("wörd"), []byte(`\u001b[2J`)))
	f.Fuzz(func(t *testing.T, body []byte) {
		recording, err := ReadRecording(bytes.NewReader(packed(len(body), body)))
		if err != nil {
			return
		}
		p, err := recording.Player()
		for moved, steps := true, 0; moved && err == nil && steps < 50; steps++ {
			if shown := fmt.Sprint(p.Store().Roles.All(), p.Store().Findings.All(), p.Store().Status()); strings.Contains(shown, "\x1b") {
				t.Fatalf("an escape reaches the screen: %q", shown)
			}
			moved, err = p.Step(false)
		}
		if err != nil {
			t.Fatal("it was accepted, and then: ", err)
		}
	})
}
