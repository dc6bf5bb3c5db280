package pods

import (
	"strconv"
	"testing"
)

func FuzzSettings(f *testing.F) {
	f.Add("# x\nport 1\nRequirePass 'a\\'b'\ninclude self\n", `p w"\#1`)
	f.Fuzz(func(t *testing.T, file, password string) {
		files := map[string]string{"main": "include other\nrequirepass " + strconv.Quote(password), "other": file, "self": "include self"}
		s := settings{}
		s.readFile("main", func(name string) string { return files[name] }, 0)
		if s["requirepass"] != password {
			t.Fatalf("%q reads as %q", password, s["requirepass"])
		}
	})
}
