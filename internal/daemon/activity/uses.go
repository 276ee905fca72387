package activity

import "path"

// Uses returns what the run has done to each file, as far as it matters for doing the
// run again: Read, Update if the old content may have counted, and otherwise Append,
// Create, Replace or Remove. A name that ends with a slash stands for some files beneath it.
// The standard output that the run inherited is left out.
func (r *Run) Uses() map[string]Use {
	if r == nil {
		return nil
	}
	r.t.mu.Lock()
	defer r.t.mu.Unlock()
	uses := map[string]Use{}
	for name := range r.files.read.uses {
		uses[name] = Read
	}
	for name, first := range r.files.wrote.uses {
		uses[name] = first
		if first != Create && r.files.read.mayHave(name) {
			uses[name] = Update
		}
	}
	delete(uses, r.output)
	return uses
}

// mayHave reports whether the list has a name, or a directory that stands for it.
func (l *list) mayHave(name string) bool {
	for _, key := range []string{name, path.Dir(name) + "/", "./"} {
		if _, ok := l.uses[key]; ok {
			return true
		}
	}
	return false
}
