# The open fonts that `numbers` was trained with: packages of Fontsource (fontsource.org), by their folder.
handwriting: >
  aguafina-script alex-brush allison allura annie-use-your-telescope architects-daughter arizonia babylonica
  bad-script beth-ellen bilbo birthstone bonheur-royale borel calligraffitti caramel cause caveat caveat-brush
  cedarville-cursive chilanka clicker-script comic-neue coming-soon cookie corinthia courgette covered-by-your-grace
  crafty-girls damion dancing-script dawning-of-a-new-day dekko delicious-handrawn delius eagle-lake
  edu-au-vic-wa-nt-hand edu-nsw-act-foundation edu-qld-beginner edu-sa-beginner edu-tas-beginner
  edu-vic-wa-nt-beginner engagement ephesis explora felipa fondamento fuggles fuzzy-bubbles give-you-glory
  gloria-hallelujah gochi-hand grand-hotel grape-nuts great-vibes grechen-fuemen gwendolyn handlee
  herr-von-muellerhoff homemade-apple hurricane indie-flower italianno itim just-another-hand just-me-again-down-here
  kalam kaushan-script kavivanar kings kolker-brush kristi la-belle-aurore lakki-reddy leckerli-one licorice
  loved-by-the-king lovers-quarrel lugrasimo luxurious-script mali mansalva marck-script mea-culpa meddon meie-script
  meow-script merienda montez mr-bedfort mr-de-haviland mrs-saint-delafield ms-madi mynerve neucha niconne norican
  nothing-you-could-do oooh-baby over-the-rainbow pangolin parisienne patrick-hand petit-formal-script pinyon-script
  playpen-sans playwrite-be-wal playwrite-dk-uloopet playwrite-fr-trad playwrite-hr-lijeva playwrite-nz
  playwrite-us-trad quintessential qwitcher-grypen rancho redressed reenie-beanie rochester rock-salt romanesco
  rouge-script ruthie sacramento sassy-frass satisfy schoolbell sedgwick-ave send-flowers shadows-into-light
  short-stack smooch sofia solitreo square-peg sriracha stalemate style-script sue-ellen-francisco sunshiney
  swanky-and-moo-moo tangerine the-girl-next-door updock vibur vujahday-script waiting-for-the-sunrise walter-turncoat
  water-brush whisper windsong yellowtail yesteryear zeyada
print: >
  abel alegreya annapurna-sil anonymous-pro anton archivo archivo-narrow arimo arvo atkinson-hyperlegible-mono
  atkinson-hyperlegible-next azeret-mono b612-mono bebas-neue bitcount-grid-single bitcount-prop-single bitter cabin
  caladea carlito caudex chivo-mono courier-prime cousine crimson-text cutive cutive-mono dm-mono dm-serif-display
  dosis doto eb-garamond electrolize encode-sans-condensed faculty-glyphic fauna-one federo fira-mono fira-sans
  fira-sans-condensed fragment-mono geist-mono gelasio glory handjet headland-one hedvig-letters-sans ibarra-real-nova
  im-fell-english inconsolata inika instrument-sans intel-one-mono inter-tight jersey-10 jersey-15 jersey-20 jost
  junge karla kode-mono kufam laila lato league-gothic lekton lexend-deca libertinus-mono libre-bodoni
  libre-caslon-text libre-franklin lilex linden-hill lora martian-mono maven-pro merriweather merriweather-sans
  michroma monda montserrat namdhinggo national-park news-cycle noticia-text nova-mono old-standard-tt open-sans
  orbitron oswald overpass-mono oxygen-mono parastoo parkinsans pathway-gothic-one play playfair-display poly pridi
  pt-mono pt-sans pt-sans-narrow pt-serif quantico questrial rajdhani raleway red-hat-mono reddit-mono
  roboto-condensed roboto-mono roboto-slab sahitya saira-condensed share-tech share-tech-mono signika-negative
  sixtyfour slabo-27px sometype-mono space-mono special-elite special-gothic spline-sans-mono stardos-stencil suez-one
  suse syne syne-mono tai-heritage-pro teko telex tiktok-sans tinos ubuntu ubuntu-condensed ubuntu-mono
  ubuntu-sans-mono varela-round vend-sans victor-mono voltaire vt323 xanh-mono
foreign: >
  aref-ruqaa kalam noto-naskh-arabic noto-sans-bengali noto-sans-devanagari noto-sans-gujarati noto-sans-myanmar
  noto-sans-thai
