package record

// fixed records all have one length.
type fixed struct{ size, length int64 }

func newFixed(size, length int64) (fixed, error) {
	if short := size % length; short != 0 {
		return fixed{}, damage(size-short, "the last record has only %d of its %d bytes; the file is cut short, or its lrecl is wrong",
			short, length)
	}
	return fixed{size, length}, nil
}

func (f fixed) reach(_, target int64) (int64, error) {
	return (target + f.length - 1) / f.length * f.length, nil
}

func (f fixed) skip(from, n int64) (end, count int64, err error) {
	count = min(max(n, 0), (f.size-from)/f.length)
	return from + count*f.length, count, nil
}
