package themes

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/muesli/termenv"
)

func FuzzPalette(f *testing.F) {
	f.Add("version: 1\nbase: light\nselection: '#aabbcc'\nbad: 196")
	path, onlyStyle := filepath.Join(f.TempDir(), "theme.yaml"), regexp.MustCompile(`^(\x1b\[[\d;]*m)*$`)
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		colours, err := readPalette(path)
		if err != nil {
			return
		}
		for _, tones := range build(colours, termenv.ANSI256, true).open {
			for _, sequence := range tones {
				if !onlyStyle.MatchString(sequence) {
					t.Fatalf("%q would reach the terminal", sequence)
				}
			}
		}
	})
}
