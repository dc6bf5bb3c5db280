package main

import (
	"fmt"
	"html"
	"image/color"
	"slices"
	"strings"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/vt"
)

const (
	cellWidth, cellHeight, margin = 9, 19, 10
	ink, paper                    = "#d8dee9", "#16181d"
)

func hex(c color.Color, fallback string) string {
	if c == nil {
		return fallback
	}
	r, g, b, _ := c.RGBA()
	return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8)
}

func svgOf(screen *vt.Emulator) string {
	var shapes, words strings.Builder
	for y := range rows {
		for x := 0; x < columns; {
			style, from := screen.CellAt(x, y).Style, x
			var run []string
			for ; x < columns && screen.CellAt(x, y).Style.Equal(&style); x++ {
				run = append(run, screen.CellAt(x, y).Content)
			}
			front, back, weight := hex(style.Fg, ink), hex(style.Bg, paper), ""
			if style.Attrs&uv.AttrReverse != 0 {
				front, back = back, front
			}
			if style.Attrs&uv.AttrBold != 0 {
				weight = ` font-weight="bold"`
			}
			left, top := margin+from*cellWidth, margin+y*cellHeight
			if back != paper {
				fmt.Fprintf(&shapes, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", left, top, len(run)*cellWidth, cellHeight, back)
			}
			// Each word gets its own place and width, so that columns line up in any font.
			for i := 0; i < len(run); i++ {
				if length := slices.Index(append(run[i:], " "), " "); length > 0 {
					fmt.Fprintf(&words, `<text x="%d" y="%d" textLength="%d" fill="%s"%s>%s</text>`+"\n",
						left+i*cellWidth, top+14, length*cellWidth, front, weight, html.EscapeString(strings.Join(run[i:i+length], "")))
					i += length
				}
			}
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="15" shape-rendering="crispEdges">
<rect width="100%%" height="100%%" rx="8" fill="%s"/>
%s%s</svg>
`, 2*margin+columns*cellWidth, 2*margin+rows*cellHeight, paper, &shapes, &words)
}
