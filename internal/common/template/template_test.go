package template

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExpand(t *testing.T) {
	for input, want := range map[string]string{
		"d/a.tar.gz": "d/a.tar a.tar.gz d a.tar",
		"plain":      "plain plain . plain",
		"d.x/none":   "d.x/none none d.x none",
		"/top.c":     "/top top.c / top",
		"l/../a.b":   "l/../a a.b l/.. a",
		"a/dir/":     "a/dir/  a ",
	} {
		assert.Equal(t, want, Values{Input: input}.Expand("{.} {/} {//} {/.}"), input)
	}
}

func TestOnlyPlaceholdersChange(t *testing.T) {
	v := Values{Input: "{#}", Number: 7}
	assert.Equal(t, "{ print {#} } { 7} ${x} }{ {%} {", v.Expand("{ print {} } { {#}} ${x} }{ {%} {"))
	assert.False(t, Has("awk", "{ print }", "${x}"))
	assert.True(t, Has("cp", "out/{/.}.bak"))
}

func TestASecondPairOfBracesMakesAPlaceholderLiteral(t *testing.T) {
	for word, want := range map[string]string{
		"{{}}": "{}", "{{.}}{.}": "{.}a", `{"k":{{}}}`: `{"k":{}}`, "{{{}}}": "{{}}", "{{}": "{a.b", "{}}": "a.b}", "{{x}}": "{{x}}",
	} {
		assert.Equal(t, want, Values{Input: "a.b"}.Expand(word), word)
	}
	assert.False(t, Has("{{}}", "{{#}}"))
	assert.True(t, Uses(Number, "{{#}}", "x{#}"))
}
