// The article's design. `pdf.py` appends the text. It uses only the fonts that Typst carries.

#let accent = rgb("#1b4f7a")
#let muted = luma(90)

#let article(
  title: "", subtitle: "", author: "", version: "", repository: "", date: none, abstract: [], body,
) = {
  set document(title: title + " " + subtitle, author: author, date: date)
  set page(
    paper: "a4",
    margin: (x: (210mm - 6.5in) / 2, top: 22mm, bottom: 21mm), // as wide as a wide figure
    header: context if here().page() > 1 {
      set text(8.5pt, muted)
      [#title #h(1fr) A replication]
    },
    footer: context align(center, text(9pt, muted, counter(page).display())),
  )
  set text(10pt, font: "Libertinus Serif", lang: "en", region: "gb")
  set par(justify: true, leading: 0.55em, spacing: 0.9em)
  set list(indent: 0.6em, spacing: 0.75em)
  set enum(indent: 0.6em, spacing: 0.75em)
  show link: set text(accent)
  show regex("Mbit/[sJ]"): box
  show raw: set text(1.02em)
  show math.equation: set text(0.96em)
  show math.equation.where(block: false): box
  show heading: set text(accent, hyphenate: false)
  show heading: set par(justify: false)
  show heading: set block(above: 1.5em, below: 0.8em)
  show heading.where(level: 1): set text(14.5pt)
  show heading.where(level: 1): set block(above: 1.9em)
  show heading.where(level: 2): set text(12pt)
  show heading.where(level: 3): set text(11pt, style: "italic", weight: "regular")

  set place(clearance: 1.3em)
  set table(
    inset: (x: 4.5pt, y: 2.2pt),
    stroke: (_, y) => (top: if y == 0 { 0.8pt } else { 0pt }, bottom: 0.8pt),
  )
  set table.hline(stroke: 0.4pt)
  show table: set par(justify: false, leading: 0.45em)
  show table: set text(hyphenate: false, number-width: "tabular")
  show table.cell.where(y: 0): set text(weight: "semibold")
  show table.cell: set align(left + top)
  // A table takes the largest type in which its cells stay on one line, and otherwise wraps.
  show figure.where(kind: table): it => layout(room => {
    let fits(size) = measure(text(size, it.body)).width <= room.width
    let size = (8.5pt, 8pt).find(fits)
    set table(inset: (x: 4.5pt, y: 4pt)) if size == none // more room between wrapped rows
    let rows = text(if size == none { 8.5pt } else { size }, it.body)
    block(breakable: measure(rows, width: room.width).height > 3in, rows) // a short one stays whole
  })
  show figure.where(kind: table): set block(breakable: true)

  text(9pt, accent, tracking: 0.08em, upper[Replication])
  h(1fr)
  text(9pt, muted)[recontl #version]
  v(-0.5em)
  line(length: 100%, stroke: 0.8pt + accent)
  v(1.2em)
  block(text(20pt, weight: "bold", title))
  block(text(14pt, muted, subtitle))
  block(above: 1.4em)[#author #h(1fr) #date.display("[day padding:none] [month repr:long] [year]")]
  if repository != "" { block(link(repository)) }
  block(above: 1.6em, inset: 12pt, fill: accent.lighten(94%), {
    set text(10pt)
    block(text(accent, strong[Abstract]))
    abstract
  })
  {
    set text(10pt)
    show outline.entry: set block(above: 0.6em)
    outline(title: text(12pt)[Contents], depth: 1, indent: 0pt)
  }
  body
}

#let chapter(number, body) = {
  set heading(numbering: "1.1")
  show heading.where(level: 3): set heading(numbering: none)
  counter(heading).update(number - 1)
  body
}

#let appendix(number, body) = {
  set heading(numbering: (..parts) => {
    if parts.pos().len() == 1 [Appendix #numbering("A:", ..parts)] else { numbering("A.1", ..parts) }
  })
  counter(heading).update(number - 1)
  body
}

#let references(body) = {
  set text(8.5pt)
  set par(hanging-indent: 1.5em, spacing: 0.6em, justify: false)
  body
}

// Something for a link to lead to.
#let place-mark(name) = [#metadata(none)#name]

// A caption of one line is centred.
#let caption(name, kind, number, words) = align(center, block(sticky: kind == "Table", {
  set text(9pt)
  set align(left)
  place-mark(name)
  show parbreak: none
  [#strong[#kind #number.] #words]
}))

#let in-appendix = state("in-appendix", false)

// Every float goes to the foot of a page, so they stay in order, and below the text that cites them.
#let picture(name, number, drawn, words) = place(bottom, float: true, block(width: 100%, {
  context align(center, scale(if in-appendix.get() { 72% } else { 88% }, reflow: true, drawn))
  v(-0.3em)
  caption(name, "Figure", number, words)
}))

// In the appendix the tables are the running text, and fill the room that the figures leave.
#let tabular(name, number, words, rows) = context {
  let whole = block(width: 100%, caption(name, "Table", number, words) + v(-0.3em) + rows)
  if in-appendix.get() { block(above: 1.1em, whole) } else { place(bottom, float: true, whole) }
}

#let numbered(number, body) = {
  set math.equation(numbering: _ => text(font: "Libertinus Serif")[(#number)])
  body
}

#let horizontalrule = line(length: 100%, stroke: 0.4pt)

