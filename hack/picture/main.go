// Picture runs `ballast demo` on a terminal, fails a master, starts a resize, and prints the screen
// as an SVG for the README. Its argument is the program.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
)

const columns, rows = 112, 24

// script is pairs of a pattern to wait for and the keys to press then.
var script = [][2]string{
	{`(?s)> carts +6/6.*orders-db +3/3 +orders-db-0`, "/orders-db\r"}, {`> orders-db`, "z"}, {`Size`, "\r"},
	{`> \[ Cancel`, "\t"}, {`\] > \[`, "\r"}, {`resize sts/orders-db`, "\x1b"}, {`archive`, "/carts\r"}, {`> carts`, "\x1b"}, {`archive`, "a"},
	{`Duration`, "\r"}, {`Type carts-0`, "carts-0\t"}, {`\] > \[`, "\r"}, {`no working replica for carts-5`, ""},
}

func main() {
	if err := run(os.Args[len(os.Args)-1]); err != nil {
		log.Fatal(err)
	}
}

func run(program string) error {
	demo := exec.Command(program, "demo", "--theme", "dark")
	demo.Env = append(os.Environ(), "TERM=xterm-256color", "LC_ALL=C.UTF-8", "NO_COLOR=")
	terminal, err := pty.StartWithSize(demo, &pty.Winsize{Cols: columns, Rows: rows})
	if err != nil {
		return err
	}
	defer func() {
		_ = demo.Process.Signal(syscall.SIGTERM)
		_ = demo.Wait()
	}()
	var mu sync.Mutex
	screen := vt.NewEmulator(columns, rows)
	go func() { _, _ = io.Copy(io.Discard, screen) }()
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			n, err := terminal.Read(buffer)
			if err != nil {
				return
			}
			mu.Lock()
			_, _ = screen.Write(buffer[:n])
			mu.Unlock()
		}
	}()
	var text, picture string
	for _, step := range script {
		pattern := regexp.MustCompile(step[0])
		for deadline := time.Now().Add(time.Minute); ; {
			time.Sleep(100 * time.Millisecond)
			mu.Lock()
			text, picture = screen.String(), svgOf(screen)
			mu.Unlock()
			if pattern.MatchString(text) {
				break
			} else if time.Now().After(deadline) {
				return fmt.Errorf("the screen never showed %q:\n%s", step[0], text)
			}
		}
		if _, err := terminal.WriteString(step[1]); err != nil {
			return err
		}
	}
	_, err = fmt.Print(picture)
	return err
}
