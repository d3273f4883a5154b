/** The picture of the images tab: dropped, pasted, chosen, from the camera, or the sample. */

import type { ImageSource } from "tokenrail";

import { byId, describe, element, imageAmong, reveal } from "./dom.js";
import { drawReceipt } from "./receipt.js";

const stage = byId("stage", HTMLElement);
const camera = byId("camera", HTMLButtonElement);
const failure = byId("picture-error", HTMLElement);

let picture: ImageSource = "";
/** Frees what the stage's element holds. */
let leave: (() => void) | undefined;

export function currentPicture(): ImageSource {
  return picture;
}

function show(source: ImageSource, view: HTMLElement, onLeave?: () => void): void {
  leave?.();
  [picture, leave] = [source, onLeave];
  stage.replaceChildren(view);
  camera.textContent = source instanceof HTMLVideoElement ? "Take photo" : "Camera";
  failure.hidden = true;
}

function showSample(): void {
  const receipt = drawReceipt();
  show(receipt, receipt);
}

function showFile(file: File): void {
  const view = element("img", "");
  view.alt = file.name;
  view.src = URL.createObjectURL(file);
  show(file, view, () => URL.revokeObjectURL(view.src));
  location.hash = "#/images";
}

async function startCamera(): Promise<void> {
  camera.disabled = true;
  try {
    const video = { facingMode: "environment", width: { ideal: 1920 } };
    const stream = await navigator.mediaDevices.getUserMedia({ video });
    const view = element("video", "");
    Object.assign(view, { srcObject: stream, muted: true, playsInline: true });
    show(view, view, () => stream.getTracks().forEach((track) => track.stop()));
    await view.play();
    if (!stage.offsetParent) takePhoto();
  } catch (error) {
    failure.textContent = `The camera did not start: ${describe(error)}`;
    failure.hidden = false;
    reveal(failure);
  }
  camera.disabled = false;
}

/** If the camera is on, keeps its frame and turns it off. */
export function takePhoto(): void {
  if (!(picture instanceof HTMLVideoElement)) return;
  const photo = element("canvas", "");
  [photo.width, photo.height] = [picture.videoWidth, picture.videoHeight];
  photo.getContext("2d")?.drawImage(picture, 0, 0);
  photo.role = "img";
  photo.ariaLabel = "Your photo";
  show(photo, photo);
}

export function startStage(): void {
  const chooser = byId("image-file", HTMLInputElement);
  byId("pick-image", HTMLButtonElement).onclick = () => chooser.click();
  chooser.onchange = () => {
    const [file] = chooser.files ?? [];
    if (file) showFile(file);
    chooser.value = "";
  };
  byId("sample", HTMLButtonElement).onclick = showSample;
  camera.onclick = () => (picture instanceof HTMLVideoElement ? takePhoto() : startCamera());
  function take(event: Event, data: DataTransfer | null): void {
    const file = imageAmong(data);
    if (!file) return;
    event.preventDefault();
    showFile(file);
  }
  addEventListener("drop", (event) => take(event, event.dataTransfer));
  // Copied text often comes with a picture of itself, which other tabs' fields don't want.
  addEventListener("paste", (event) => stage.offsetParent && take(event, event.clipboardData));
  // The camera is never left on behind another tab.
  const panel = byId("images", HTMLElement);
  new MutationObserver(() => panel.hidden && takePhoto()).observe(panel, { attributes: true });
  showSample();
}
