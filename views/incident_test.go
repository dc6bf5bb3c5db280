package views

import "testing"

func TestTextStaysTextInMarkdown(t *testing.T) {
	for text, want := range map[string]string{
		"root@vm asked: drill sts/db":  "root@vm asked: drill sts/db",
		"a | b\n# c":                   `a \| b # c`,
		"![x](http://a.example/x.png)": `!\[x\](http&#58;//a.example/x.png)`,
		"<img> &lt; @all #12 `*_`":     "&lt;img&gt; &amp;lt; &#64;all &#35;12 \\`\\*\\_\\`",
		`\| www.a.example`:             `\\\| www&#46;a.example`,
	} {
		if got := MarkdownText(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}
