package store

import (
	"encoding/binary"
	"fmt"
	"io"
)

// bbolt's own check follows each length and page number that it finds, on a goroutine
// where a fault ends the process. This file first makes sure that all of them stay within
// the file. It knows just enough of bbolt's format, which is in the machine's byte order.

// The sizes of a page's header, of an element in its table, and of a bucket's header.
const (
	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
)

// The kinds of page.
const (
	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
)

const (
	// bucketElement marks an element of a leaf whose value is a bucket.
	bucketElement = 0x01
	// manyFreePages as a free list's count says that the true one precedes its ids.
	manyFreePages = 0xffff
	// Where a header page has the root page, the free list and its transaction.
	rootOffset, freelistOffset, transactionOffset = 32, 48, 64
	// maxTreeDepth is far above that of any real tree.
	maxTreeDepth = 64
)

var byteOrder = binary.NativeEndian

// pageWalk visits each page that is in use. Its methods panic on what is out of bounds,
// so they need a [damage.guard].
type pageWalk struct {
	file     io.ReaderAt
	pageSize uint64
	visited  []bool // for each page of the file
}

// walk starts at the header page that has a transaction's id.
func (w *pageWalk) walk(transaction uint64) {
	header := w.read(0, 1)
	if byteOrder.Uint64(header[transactionOffset:]) != transaction {
		header = w.read(1, 1)
	}
	w.tree(w.page(byteOrder.Uint64(header[rootOffset:])), 0)

	list := w.page(byteOrder.Uint64(header[freelistOffset:]))
	kind, count, ids := byteOrder.Uint16(list[8:]), uint64(byteOrder.Uint16(list[10:])), list[pageHeaderSize:]
	if kind != freelistPage {
		panic("the list of free pages is missing")
	}
	if count == manyFreePages {
		count, ids = byteOrder.Uint64(ids), ids[8:]
	}
	for i := range count {
		w.visit(byteOrder.Uint64(ids[8*i:]))
	}
}

func (w *pageWalk) visit(id uint64) {
	if id < 2 || id >= uint64(len(w.visited)) || w.visited[id] {
		panic(fmt.Sprintf("page %d is outside the file, or is used twice", id))
	}
	w.visited[id] = true
}

func (w *pageWalk) read(id, pages uint64) []byte {
	content := make([]byte, pages*w.pageSize)
	if _, err := w.file.ReadAt(content, int64(id*w.pageSize)); err != nil { //nolint:gosec // within the file
		panic(err)
	}
	return content
}

// page returns a page together with those that it overflows into.
func (w *pageWalk) page(id uint64) []byte {
	w.visit(id)
	content := w.read(id, 1)
	if byteOrder.Uint64(content) != id {
		panic(fmt.Sprintf("page %d has been overwritten", id))
	}
	overflow := uint64(byteOrder.Uint32(content[12:]))
	if overflow == 0 {
		return content
	}
	for i := range overflow {
		w.visit(id + 1 + i)
	}
	return w.read(id, 1+overflow)
}

// tree checks a branch or a leaf, and all below it.
func (w *pageWalk) tree(page []byte, depth int) {
	kind, count := byteOrder.Uint16(page[8:]), int(byteOrder.Uint16(page[10:]))
	if kind != leafPage && (kind != branchPage || count == 0) || depth > maxTreeDepth {
		panic("a page is no part of a tree")
	}
	for i := range count {
		element := page[pageHeaderSize+i*elementSize:]
		field := func(n int) uint64 { return uint64(byteOrder.Uint32(element[4*n:])) }
		if kind == branchPage { // position, key size, page
			_ = element[field(0)+field(1)-1]
			w.tree(w.page(byteOrder.Uint64(element[8:])), depth+1)
			continue
		}
		// flags, position, key size, value size
		start, end := field(1)+field(2), field(1)+field(2)+field(3)
		value := element[:len(element):len(element)][start:end:end]
		if field(0)&bucketElement == 0 {
			continue
		}
		if root := byteOrder.Uint64(value); root != 0 {
			w.tree(w.page(root), depth+1)
		} else { // a small bucket has its page within its value
			w.tree(value[bucketHeaderSize:], depth+1)
		}
	}
}
